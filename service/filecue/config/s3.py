"""What can be configured of an S3 store."""

from typing import Annotated

from pydantic import AfterValidator, Field

from filecue.config import fields
from filecue.config.fields import Model, Text

_Endpoint = Annotated[
    Text, AfterValidator(fields.matching(r"https?://[^\s@]+", 'write it like "https://s3.example.com"'))
]


class S3(Model):
    endpoint: _Endpoint | None = Field(
        None, description="For a store other than AWS. Or `AWS_ENDPOINT_URL_S3`, `AWS_ENDPOINT_URL`"
    )
    region: Text | None = Field(
        None, description="Or `AWS_REGION`, `AWS_DEFAULT_REGION`, or else `us-east-1`. On AWS it must be the bucket's"
    )
    access_key_id: Text | None = Field(
        None, repr=False, description="Or `AWS_ACCESS_KEY_ID`. Without keys, the pod's or the machine's role is used"
    )
    secret_access_key: Text | None = Field(None, repr=False, description="Or `AWS_SECRET_ACCESS_KEY`")
    session_token: Text | None = Field(None, repr=False, description="Or `AWS_SESSION_TOKEN`")
    ca_file: fields.Folder | None = Field(None, description="The PEM file of a private CA")
