"""What can be configured of an SFTP login."""

from pydantic import Field

from filecue.config import fields
from filecue.config.fields import Many, Model, Text


class Sftp(Model):
    password: Text | None = Field(None, repr=False, description="Never in the URL")
    key_file: fields.Folder | None = Field(
        None,
        description="A private key. With neither a key nor a password, the usual ones in `~/.ssh` and the agent are "
        "tried",
    )
    key: Text | None = Field(None, repr=False, description="The same, as text")
    passphrase: Text | None = Field(None, repr=False, description="The key's")
    known_hosts: fields.Folder | None = Field(
        None,
        description="A file of servers' public keys, against which the server is always verified. Without it, "
        "`~/.ssh/known_hosts`",
    )
    host_key: Many[Text] = Field((), description='The server\'s keys themselves, like `"ssh-ed25519 AAAA…"`')
