"""What can be configured of an S3 store."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from filecue.config import fields
from filecue.config.fields import Model, Text

_Endpoint = Annotated[
    Text, AfterValidator(fields.matching(r"https?://[^\s@]+", 'write it like "https://s3.example.com"'))
]


class S3(Model):
    endpoint: _Endpoint | None = Field(
        None, description="For a store other than AWS. Or `AWS_ENDPOINT_URL_S3`, `AWS_ENDPOINT_URL`, the profile's"
    )
    region: Text | None = Field(
        None,
        description="Or `AWS_REGION`, `AWS_DEFAULT_REGION`, the profile's, `us-east-1`. On AWS it must be the bucket's",
    )
    access_key_id: Text | None = Field(None, repr=False, description="Or `AWS_ACCESS_KEY_ID`")
    secret_access_key: Text | None = Field(None, repr=False, description="Or `AWS_SECRET_ACCESS_KEY`")
    session_token: Text | None = Field(None, repr=False, description="Or `AWS_SESSION_TOKEN`")
    profile: Text | None = Field(None, description="A profile in `~/.aws`, in place of keys. Or `AWS_PROFILE`")
    virtual_hosted: bool | None = Field(
        None,
        description="`true` puts the bucket into the host's name, on AWS only if it has no dot. "
        "Or the profile's `addressing_style`",
    )
    requester_pays: bool = Field(False, description="Accept the charges of a Requester Pays bucket")
    ca_file: fields.Folder | None = Field(None, description="The PEM file of a private CA")

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if self.profile and (self.access_key_id or self.secret_access_key or self.session_token):
            raise ValueError("it has both a profile and keys; remove one of them")
        return self
