"""What can be configured of remote sources. docs/remote-sources.md describes each key."""

from typing import Annotated

from pydantic import AfterValidator, Field

from filecue.config import fields
from filecue.config.fields import Many, Model, Text

_Endpoint = Annotated[
    Text, AfterValidator(fields.matching(r"https?://[^\s@]+", 'write it like "https://s3.example.com"'))
]


class Sftp(Model):
    password: Text | None = Field(None, repr=False)
    key_file: fields.Folder | None = None
    key: Text | None = Field(None, repr=False)
    passphrase: Text | None = Field(None, repr=False)
    known_hosts: fields.Folder | None = None
    host_key: Many[Text] = ()


class S3(Model):
    endpoint: _Endpoint | None = None
    region: Text | None = None
    access_key_id: Text | None = Field(None, repr=False)
    secret_access_key: Text | None = Field(None, repr=False)
    session_token: Text | None = Field(None, repr=False)
    ca_file: fields.Folder | None = None
