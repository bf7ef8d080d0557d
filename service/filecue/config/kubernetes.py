"""What can be configured of a Kubernetes Job."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from filecue.config import fields
from filecue.config.fields import Model, Text
from filecue.rules import manifests


def _parse_manifest(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    import yaml

    try:
        parsed = yaml.safe_load(value)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f'not one valid YAML document{where}; a value that starts with {{{{ needs "quotes"') from None
    if not isinstance(parsed, dict):
        raise ValueError("must be the Job itself, as YAML or JSON; the name of a file won't do")
    return parsed


_Name = Annotated[Text, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]
_Manifest = Annotated[dict[str, JsonValue], BeforeValidator(_parse_manifest), AfterValidator(manifests.check)]


class Kubernetes(Model):
    manifest: _Manifest | None = Field(
        None,
        repr=False,
        description="The Job itself, as YAML or JSON text or as a table. Its strings are "
        "[templates](jobs.md#templates); in YAML, quote one that starts with `{{`. Its own name and "
        "owner are dropped. `backoffLimit` defaults to 0, unless there is a `backoffLimitPerIndex`, and "
        "`restartPolicy` to `Never`, so that `retries` decides",
    )
    cronjob: _Name | None = Field(
        None,
        description="In place of `manifest`: the name of a CronJob, whose template is read for each attempt, as "
        "`kubectl create job --from` does. It may be suspended. It holds no placeholders, and its own "
        "`backoffLimit` applies",
    )
    namespace: _Name | None = Field(None, description="Without it the manifest's, else the pod's or the context's")
    kubeconfig: fields.Folder | None = Field(
        None,
        description="Without it `$KUBECONFIG`, else the pod's service account, else `~/.kube/config`. New "
        "credentials in it are taken up when the old ones fail; another server needs a restart",
    )
    context: Text | None = Field(None, description="One of the kubeconfig's, in place of its current one")

    _is_installed = fields.needs_extra("lightkube", "kubernetes")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.manifest is None) == (self.cronjob is None):
            raise ValueError("needs exactly one of manifest and cronjob")
        return self

    @property
    def place(self) -> str | None:
        """The namespace, unless the credentials are to say."""
        metadata: Any = (self.manifest or {}).get("metadata", {})
        return self.namespace or metadata.get("namespace")
