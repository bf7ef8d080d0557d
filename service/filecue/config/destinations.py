"""What can be configured of webhooks and brokers."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from filecue.config import fields
from filecue.config.fields import Many, Model, OneOrMore, SecretTemplateText, Table, TemplateText, Text
from filecue.rules.templates import strings, template

_SECRET_NAME = re.compile("(?i)auth|key|token|secret|cookie|sig|code|pass")


def _url(*schemes: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        # It may hold a secret, so no message repeats it.
        server = re.match(r"(\w+)://([^/?#]*)", text)
        if not server or server[1] not in schemes or re.search(r"[\x00-\x20]", template(text).fixed_start):
            raise ValueError(
                f"not a URL that starts with {' or '.join(each + '://' for each in schemes)}, or it holds a space"
            )
        if "{" in server[2]:
            raise ValueError("its host can't hold a placeholder")
        try:
            parts = urlsplit(server[0])
            host = parts.hostname or ""
            is_whole = bool(re.fullmatch(r"[\w.:%-]+", host) and host.encode("idna")) and parts.port != 0
            is_whole &= "\\" not in server[2]
        except ValueError:
            is_whole = False
        if not is_whole:
            raise ValueError('its host or port is not valid; in a password, write "/", "?" and "#" as %2F, %3F and %23')
        return text

    return check


def _signing_secret(text: str) -> str:
    digits = text.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True):
            return text
    raise ValueError('must be Base64, perhaps after "whsec_"; `openssl rand -base64 32` makes one')


def _templates(value: Any) -> Any:
    for _, text in strings(value):
        template(text)
    return value


def _numbers(value: object) -> object:
    """As a variable gives them: `[404,409]` or `404,409`."""
    return value.strip("[] ").split(",") if isinstance(value, str) else value


def _needs_tls(url: str, ca_file: str | None) -> None:
    scheme = url.partition(":")[0]
    if ca_file and not scheme.endswith("s"):
        raise ValueError(f"ca_file has no effect, as {scheme}:// has no TLS; write {scheme}s://")


_HeaderName = Annotated[str, AfterValidator(fields.matching(r"[\w!#$%&'*+.^`|~-]+", "not a header's name"))]
_HeaderValue = Annotated[SecretTemplateText, AfterValidator(fields.matching(r"[^\r\n]*", "holds a line break"))]


class Webhook(Model):
    url: Annotated[SecretTemplateText, AfterValidator(_url("https", "http"))] = Field(
        repr=False,
        description='A template after its host. `webhook = "URL"` is short for this key alone. `HTTPS_PROXY`, '
        "`HTTP_PROXY` and `NO_PROXY` apply, except to `localhost`, `127.0.0.1` and `::1`. "
        "`user:password@` in it is sent as Basic authentication",
    )
    method: Annotated[
        Literal["POST", "PUT", "PATCH", "GET", "DELETE"], BeforeValidator(lambda text: str(text).upper())
    ] = Field("POST", description="Or `PUT`, `PATCH`, `GET`, `DELETE`")
    headers: Table[dict[_HeaderName, _HeaderValue]] = Field(
        {},
        repr=False,
        description="Templates. In a variable's name, `_` stands for `-`: "
        "`FILECUE_JOBS__LOAD__WEBHOOK__HEADERS__X_API_KEY`",
    )
    body: Annotated[JsonValue, AfterValidator(_templates)] = Field(
        None,
        repr=False,
        description="A table, sent as JSON, whose strings are templates; one that is just `{{ run }}`, `{{ files "
        "}}` or `{{ params }}` keeps its shape. Or a template for the whole body. Without it, a "
        "CloudEvent",
    )
    secret: Annotated[Text, AfterValidator(_signing_secret)] | None = Field(
        None,
        repr=False,
        description="Signs it as [Standard Webhooks](https://www.standardwebhooks.com/) does: Base64, perhaps after "
        "`whsec_`",
    )
    ca_file: fields.Folder | None = Field(
        None, description="PEM certificates to trust in place of the system's, for `https://`"
    )
    ok_status: Annotated[Many[Annotated[int, Field(ge=100, le=599)]], BeforeValidator(_numbers)] = Field(
        (), description="Statuses that count as success, besides 2xx"
    )

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        _needs_tls(self.url, self.ca_file)
        return self

    @property
    def templates(self) -> dict[str, str]:
        return {
            "url": self.url,
            **dict(strings(self.headers, "headers")),
            **dict(strings(self.body, "body")),
        }

    @property
    def secrets(self) -> list[str | None]:
        url = urlsplit(template(self.url).fixed_start)
        login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
        in_query = [
            value for name, value in re.findall(r"[?&]([^=&]+)=([^&{]+)", self.url) if _SECRET_NAME.search(name)
        ]
        return [
            self.secret,
            base64.b64encode(login.encode()).decode() if url.username else None,
            *(value.rpartition(" ")[2] for name, value in self.headers.items() if _SECRET_NAME.search(name)),
            *in_query,
            *map(unquote, in_query),
            # Slack's and others' URLs are their keys.
            *re.findall(r"[A-Za-z0-9_-]{20,}", url.path),
        ]


class Nats(Model):
    url: OneOrMore[Annotated[Text, AfterValidator(_url("nats", "tls"))]] = Field(
        repr=False, description="`nats://…` or `tls://…`, or a list"
    )
    subject: Annotated[
        TemplateText, AfterValidator(fields.matching(r"(?:\{\{.*?\}\}|[^\s*>])+", "can't hold spaces or wildcards"))
    ] = Field(
        description="A template. A JetStream stream must take it; until one does, the run waits, and runs with "
        "other subjects go on. The stream drops a repeat within its duplicate window, by the run's id "
        "in `Nats-Msg-Id`"
    )
    stream: Text | None = Field(None, description="Fail unless it goes to this one")
    token: Text | None = Field(None, repr=False, description="To log in with a token")
    user: Text | None = Field(None, description="To log in with a password")
    password: Text | None = Field(None, repr=False, description="That of `user`")
    credentials: fields.Folder | None = Field(None, description="To log in with a `.creds` file")
    ca_file: fields.Folder | None = Field(None, description="PEM certificates to trust in place of the system's")

    _is_installed = fields.needs_extra("nats", "nats")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise ValueError("needs both user and password, or neither")
        if "" in re.sub(r"\{\{.*?\}\}", "x", self.subject).split("."):
            raise ValueError("its subject has an empty part; remove a dot")
        return self

    @property
    def secrets(self) -> list[str | None]:
        # A user with no password is a token.
        tokens = [url.username for url in map(urlsplit, self.url) if not url.password]
        return [self.token, self.password, *tokens, *passwords_in(*self.url)]


class Amqp(Model):
    url: Annotated[Text, AfterValidator(_url("amqp", "amqps"))] = Field(
        repr=False, description="`amqp://…` or `amqps://…`"
    )
    exchange: Text = Field("", description="Without it, the nameless one, where the routing key is a queue's name")
    routing_key: TemplateText = Field("", description="A template; required if there is no `exchange`")
    ca_file: fields.Folder | None = Field(
        None, description="PEM certificates to trust in place of the system's, for `amqps://`"
    )

    _is_installed = fields.needs_extra("aio_pika", "amqp")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not (self.exchange or self.routing_key):
            raise ValueError("needs an exchange, or a queue's name as routing_key")
        _needs_tls(self.url, self.ca_file)
        return self


def passwords_in(*urls: str) -> list[str]:
    return [
        form
        for each in urls
        if (password := urlsplit(each.partition("{")[0]).password)
        for form in (password, unquote(password))
    ]
