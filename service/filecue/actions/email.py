"""The `email` action, which also sends notices: one mail an attempt, with the run attached."""

import asyncio
import json
from contextlib import suppress
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from functools import partial
from typing import Any

import aiosmtplib

from filecue.actions.calls import Call, Send, Sender, cause, tls
from filecue.actions.outbox import Outbox
from filecue.config.jobs import Job
from filecue.rules import messages, names, notices
from filecue.rules.runs import Result
from filecue.rules.templates import Context, template

_PORTS = {"tls": 465, "starttls": 587, "none": 25}
# How long a server may take to accept a mail that it has been given. RFC 5321 asks for this, to avoid doubled mails.
_ANSWER_SECONDS = 600.0


class _Client(aiosmtplib.SMTP):
    """A client that notes in its call when the mail itself goes out. Until then, hanging up takes it back."""

    def __init__(self, call: Call, **settings: Any) -> None:
        super().__init__(**settings)
        self._call = call

    async def data(self, message: str | bytes, /, **options: Any) -> aiosmtplib.SMTPResponse:
        self._call.sent = True
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await super().data(message, **options)


class Email(Sender):
    def __init__(self, job: Job) -> None:
        assert job.email
        assert job.smtp
        super().__init__(job, "email: smtp", job.smtp.ca_file)
        self._settings = job.email
        self._smtp = smtp = job.smtp
        is_local = smtp.host in ("localhost", "127.0.0.1", "::1") and not smtp.ca_file
        self._security = smtp.security or ("tls" if smtp.port == _PORTS["tls"] else "none" if is_local else "starttls")
        self._outbox = Outbox()

    async def close(self) -> None:
        await self._outbox.close()

    def _prepare(self, context: Context) -> Send:
        settings, run, mail = self._settings, context.run, EmailMessage()
        subject = (
            template(settings.subject).render(context) if settings.subject else f"[filecue] {notices.headline(run)}"
        )
        subject = names.printable(subject)
        if "=?" in subject:
            # The library would decode `=?utf-8?q?=0A?=` in a file's name, and write a line break.
            mail.set_raw("Subject", Header(subject, "utf-8", header_name="Subject").encode())
        else:
            mail["Subject"] = subject
        mail["From"], mail["To"] = self._smtp.sender, ", ".join(run.get("to") or settings.to)
        mail["Date"], mail["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
        # Mail programs show two mails with one id as one.
        mail["Message-ID"] = f"<{run['id']}@{parseaddr(self._smtp.sender)[1].rpartition('@')[2]}>"
        body = template(settings.body, messages.for_reading).render(context) if settings.body else notices.letter(run)
        mail.set_content(body, cte="quoted-printable")
        described = {key: value for key, value in run.items() if key != "to"}
        mail.add_attachment(json.dumps(described).encode(), maintype="application", subtype="json", filename="run.json")
        return partial(self._outbox.send, run, partial(self._send, mail, "to" in run))

    async def _send(self, mail: EmailMessage, has_own_recipients: bool, call: Call) -> Result:
        smtp, security = self._smtp, self._security
        port = smtp.port or _PORTS[security]
        is_logged_in = False
        try:
            client = _Client(
                call,
                hostname=smtp.host,
                port=port,
                username=smtp.username,
                password=smtp.password,
                use_tls=security == "tls",
                start_tls=security == "starttls",
                tls_context=None if security == "none" else tls(smtp.ca_file),
                timeout=None,
            )
            try:
                await client.connect()
                is_logged_in = True
                refused, _ = await client.send_message(mail)
                told = (f"{to} was refused: {reply.code} {reply.message}" for to, reply in refused.items())
                result = call.answer = Result("succeeded", "; ".join(told))
                with suppress(aiosmtplib.SMTPException, OSError):
                    await client.quit(timeout=1)
            finally:
                client.close()
        except aiosmtplib.SMTPRecipientsRefused as error:
            first, may_pass = error.recipients[0], any(each.code < 500 for each in error.recipients)
            reason = f"no recipient was accepted: {first.code} {first.message}"
            return Result("unreachable" if may_pass else "failed", reason, alone=has_own_recipients)
        except aiosmtplib.SMTPResponseException as error:
            is_final = is_logged_in and error.code >= 500 and error.code != 530
            return Result(
                "failed" if is_final else "unreachable", f"{smtp.host}:{port} answered {error.code} {error.message}"
            )
        except aiosmtplib.SMTPNotSupported as error:
            return Result("failed", str(error))
        except (aiosmtplib.SMTPException, OSError) as error:
            way_out = '; if it has no TLS, set smtp.security = "none"' if "STARTTLS" in str(error) else ""
            return call.unanswered(f"can't reach {smtp.host}:{port}: {cause(error)}{way_out}")
        return result
