"""The `email` action, which also sends notices: one mail an attempt, with the run attached."""

import json
from contextlib import suppress
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from functools import partial

import aiosmtplib

from filecue.actions.calls import Call, cause, check_ca, tls
from filecue.actions.protocol import Action, Execution
from filecue.config.jobs import Job
from filecue.rules import names, notices
from filecue.rules.runs import Result
from filecue.rules.templates import Context, template

_PORTS = {"tls": 465, "starttls": 587, "none": 25}


class Email(Action):
    def __init__(self, job: Job) -> None:
        assert job.email
        assert job.smtp
        self._settings = job.email
        self._smtp = smtp = job.smtp
        is_local = smtp.host in ("localhost", "127.0.0.1", "::1") and not smtp.ca_file
        self._security = smtp.security or ("tls" if smtp.port == _PORTS["tls"] else "none" if is_local else "starttls")

    async def check(self) -> str | None:
        return check_ca("email: smtp", self._smtp.ca_file)

    async def start(self, context: Context) -> Execution | Result:
        settings, run, mail = self._settings, context.run, EmailMessage()
        subject = (
            template(settings.subject).render(context) if settings.subject else f"[filecue] {notices.headline(run)}"
        )
        mail["Subject"] = names.printable(subject)
        mail["From"], mail["To"] = self._smtp.sender, ", ".join(run.get("to") or settings.to)
        mail["Date"], mail["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
        # Mail programs show two mails with one id as one.
        mail["Message-ID"] = f"<{run['id']}@{parseaddr(self._smtp.sender)[1].rpartition('@')[2]}>"
        body = template(settings.body, names.printable).render(context) if settings.body else notices.letter(run)
        mail.set_content(body, cte="quoted-printable")
        described = {key: value for key, value in run.items() if key != "to"}
        mail.add_attachment(json.dumps(described).encode(), maintype="application", subtype="json", filename="run.json")
        return Call(partial(self._send, mail))

    async def close(self) -> None:
        pass

    async def _send(self, mail: EmailMessage, call: Call) -> Result:
        smtp, security = self._smtp, self._security
        port = smtp.port or _PORTS[security]
        try:
            client = aiosmtplib.SMTP(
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
                call.sent = True
                refused, _ = await client.send_message(mail)
                # The mail has been accepted, so nothing that follows may count against it.
                with suppress(aiosmtplib.SMTPException, OSError):
                    await client.quit(timeout=1)
            finally:
                client.close()
        except aiosmtplib.SMTPRecipientsRefused as error:
            first, may_pass = error.recipients[0], any(each.code < 500 for each in error.recipients)
            return Result(
                "unreachable" if may_pass else "failed", f"no recipient was accepted: {first.code} {first.message}"
            )
        except aiosmtplib.SMTPResponseException as error:
            is_final = call.sent and error.code >= 500 and error.code != 530
            return Result(
                "failed" if is_final else "unreachable", f"{smtp.host}:{port} answered {error.code} {error.message}"
            )
        except aiosmtplib.SMTPNotSupported as error:
            return Result("failed", str(error))
        except (aiosmtplib.SMTPException, OSError) as error:
            way_out = '; if it has no TLS, set smtp.security = "none"' if "STARTTLS" in str(error) else ""
            return call.unanswered(f"can't reach {smtp.host}:{port}: {cause(error)}{way_out}")
        return Result(
            "succeeded", "; ".join(f"{to} was refused: {reply.code} {reply.message}" for to, reply in refused.items())
        )
