"""What AWS's own tools would find: profiles, SSO logins, credential processes and roles.

botocore takes time and memory to load, so this module is imported only where no keys are given. All of it blocks.
"""

import logging
import os
from difflib import get_close_matches
from typing import Any

from botocore import exceptions
from botocore.config import Config
from botocore.session import Session

from filecue.sources.remote.s3.signing import DEFAULT_REGION, Credentials

# Its warnings quote what a credential process has printed.
logging.getLogger("botocore").propagate = False

# By botocore's name for each provider.
_ORIGINS = {
    "shared-credentials-file": "the credentials file",
    "config-file": "the config file",
    "custom-process": "credential_process",
    "assume-role": "an assumed role",
    "assume-role-with-web-identity": "a role for a web identity",
    "sso": "an SSO login",
    "container-role": "the container's role",
    "iam-role": "the machine's role",
}
_EXPIRED_LOGIN = (exceptions.SSOError, exceptions.TokenRetrievalError)


class Profile:
    """The named profile, or else that of `AWS_PROFILE`, or else the default one, which need not exist."""

    def __init__(self, name: str | None, region: str) -> None:
        """Read AWS's files, and ask no server. Raises ValueError."""
        self._given_name = name
        self._name = name or os.environ.get("AWS_PROFILE") or "default"
        self._session: Session | None = None
        self.origin = ""
        self.settings = self._read_settings()
        self.region: str = region or self.settings.get("region") or DEFAULT_REGION

    def _new_session(self) -> Session:
        # botocore would take an empty variable for the name of a profile.
        variables = {"profile": (None, None, None, None)} if os.environ.get("AWS_PROFILE") == "" else None
        session = Session(variables, profile=self._given_name)
        session.set_default_client_config(Config(connect_timeout=5, read_timeout=15, retries={"max_attempts": 1}))
        return session

    def _read_settings(self) -> dict[str, Any]:
        session = self._new_session()
        try:
            settings = dict(session.get_scoped_config())
            services = session.full_config.get("services", {}).get(settings.get("services"), {})
        except exceptions.ProfileNotFound:
            raise ValueError(self._describe_missing(session.available_profiles)) from None
        except exceptions.BotoCoreError as error:
            raise ValueError(f"s3.profile: {error}") from None
        if "mfa_serial" in settings and "role_arn" in settings:
            raise ValueError(f's3.profile: "{self._name}" asks for an MFA code, which a service can\'t type')
        # The endpoint for S3 in the profile's `services` section wins over the one for all services.
        for_s3 = services.get("s3")
        if isinstance(for_s3, dict) and for_s3.get("endpoint_url"):
            settings["endpoint_url"] = for_s3["endpoint_url"]
        return settings

    def _describe_missing(self, known: list[str]) -> str:
        named_by = "" if self._given_name else ", which AWS_PROFILE names"
        nearest = get_close_matches(self._name, known, 1)
        way_out = f'did you mean "{nearest[0]}"?' if nearest else f"they have {', '.join(sorted(known)) or 'none'}"
        return f's3.profile: AWS\'s config and credentials files have no profile "{self._name}"{named_by}; {way_out}'

    def credentials(self, *, anew: bool) -> Credentials:
        """Return keys that are valid now. With `anew`, or after a failure, the files are read again.

        Raises ValueError.
        """
        session = self._session if self._session and not anew else self._new_session()
        session.set_config_variable("region", self.region)
        self._session = None
        try:
            found = session.get_credentials()
            keys = found.get_frozen_credentials() if found else None
        # A credential process can fail in any way.
        except Exception as error:
            raise ValueError(f'the profile "{self._name}" gives no keys: {self._explain(error)}') from None
        if not (found and keys and keys.access_key and keys.secret_key):
            raise ValueError(
                "there are no keys, and no role; set s3.access_key_id and s3.secret_access_key, or s3.profile"
            )
        self._session = session
        self.origin = _ORIGINS.get(found.method, found.method)
        if self.settings:
            self.origin += f', by the profile "{self._name}"'
        return Credentials(keys.access_key, keys.secret_key, keys.token or "")

    def _explain(self, error: Exception) -> str:
        """Word the failure without what a process or a server has printed, which may be secret."""
        if isinstance(error, _EXPIRED_LOGIN):
            return f"its SSO login has expired or is missing; run `aws sso login --profile {self._name}`"
        if isinstance(error, exceptions.ClientError):
            return f"{error.operation_name} was refused with {error.response.get('Error', {}).get('Code')}"
        if isinstance(error, exceptions.CredentialRetrievalError):
            if error.kwargs.get("provider") != "custom-process":
                return "the role's keys can't be fetched"
        elif isinstance(error, exceptions.BotoCoreError):
            return str(error)
        if isinstance(error, OSError):
            return f"{error.filename}: {error.strerror}"
        if "credential_process" in self.settings:
            return "its credential_process has failed, or printed no valid keys; run it by hand to see why"
        return f"they can't be read ({type(error).__name__})"
