"""What can be configured of an SFTP login."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from filecue.config import fields
from filecue.config.fields import Many, Model, Table, Text
from filecue.rules.places import Url

_PROXY = re.compile(r"(?:socks5h?|http)://(?:\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})/?")


def _jump_host(text: str) -> str:
    try:
        Url("sftp", text, "/").login()
    except ValueError:
        raise ValueError('write it like "user@host:22", and a password under sftp.jump.password') from None
    return text


def _proxy(text: str) -> str:
    match = _PROXY.fullmatch(text)
    if not match or int(match[1]) > 65535:
        raise ValueError(
            'write it like "socks5://host:1080" or "http://host:3128", and a login under sftp.proxy_user and '
            "sftp.proxy_password"
        )
    return text


class SshLogin(Model):
    password: Text | None = Field(
        None, repr=False, description="Never in the URL. It also answers a server's prompt, in any language"
    )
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
    ciphers: Many[Text] = Field((), description='Old ciphers to allow after the safe ones, like `"aes128-cbc"`')
    key_exchanges: Many[Text] = Field((), description='Likewise, such as `"diffie-hellman-group1-sha1"`')
    macs: Many[Text] = Field((), description='Likewise, such as `"hmac-md5"`')
    host_key_algorithms: Many[Text] = Field((), description='Likewise, such as `"ssh-rsa"` or `"ssh-dss"`')

    @property
    def secrets(self) -> list[str | None]:
        return [self.password, self.key, self.passphrase]


class Jump(SshLogin):
    host: Annotated[Text, AfterValidator(_jump_host)] = Field(description='Like `"user@host:22"`')


class Sftp(SshLogin):
    jump: Table[Jump] | None = Field(None, description="An SSH server to [go through](#jump-hosts-and-proxies)")
    proxy: Annotated[Text, AfterValidator(_proxy)] | None = Field(
        None, description='`"socks5://host:1080"`, or `"http://host:3128"` for one that takes CONNECT'
    )
    proxy_user: Text | None = Field(None, description="The login to the proxy, if it needs one")
    proxy_password: Text | None = Field(None, repr=False, description="Its password")

    @model_validator(mode="after")
    def _check_proxy_login(self) -> Self:
        if self.proxy_password and not self.proxy_user:
            raise ValueError("proxy_password needs proxy_user; give both")
        if self.proxy_user and not self.proxy:
            raise ValueError('proxy_user needs proxy; name it, like "socks5://host:1080"')
        return self

    @property
    def secrets(self) -> list[str | None]:
        return [*super().secrets, self.proxy_password, *(self.jump.secrets if self.jump else ())]
