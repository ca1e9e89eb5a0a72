"""The entries under `remotes`, and the URLs that name a remote."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self, cast

from pydantic import AfterValidator, Field, model_validator

from kernelkiln.matrix import values as v
from kernelkiln.matrix.entry import Entry

Scheme = Literal["ssh", "slurm", "runpod", "modal"]
RemoteRuntime = Literal["docker", "apptainer", "env", "host"]

# No part starts with a dash, which ssh or sbatch would take for an option.
_LOGIN = r"(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
_FORMS = {
    "ssh": (rf"{_LOGIN}/?", "ssh://[user@]host[:port]"),
    "slurm": (rf"(?:{_LOGIN})?(?:/(?P<partition>\w[\w.,-]*)?)?", "slurm://[login-host]/partition"),
    "runpod": ("", "runpod://"),
    "modal": ("", "modal://"),
}
# The keys that only some kinds of remote take.
_TAKEN_BY = {
    "runtime": ("ssh", "slurm"),
    "folder": ("ssh", "slurm"),
    "python": ("ssh", "slurm"),
    "account": ("slurm",),
    "sbatch": ("slurm",),
    "queue_minutes": ("slurm",),
    "gpu_types": ("slurm", "runpod", "modal"),
    "stock_image": ("runpod", "modal"),
    "registry_login": ("runpod", "modal"),
    "cloud": ("runpod",),
    "disk": ("runpod",),
}


@dataclass(frozen=True)
class Address:
    scheme: Scheme
    user: str | None = None
    host: str | None = None
    port: int | None = None
    partition: str | None = None


def parse_url(url: str) -> Address:
    scheme, separator, rest = url.partition("://")
    if not separator or scheme not in _FORMS:
        raise ValueError(f"that is not a remote's URL. Write one of {', '.join(form for _, form in _FORMS.values())}.")
    pattern, form = _FORMS[scheme]
    found = re.fullmatch(pattern, rest, re.ASCII)
    parts = found.groupdict() if found else {}
    port = int(parts["port"]) if parts.get("port") else None
    if not found or (port is not None and not 0 < port < 2**16):
        # The text is not repeated, since it may hold a password.
        raise ValueError(f"that is not a URL of {scheme}. Write it like {form}, with no password.")
    host = parts["host"].strip("[]") if parts.get("host") else None
    return Address(cast(Scheme, scheme), parts.get("user"), host, port, parts.get("partition"))


def _url(text: str) -> str:
    parse_url(text)
    return text


def _folder(text: str) -> str:
    if not re.fullmatch(r"(~/)?[\w./+@][\w./+@-]*", text, re.ASCII):
        raise ValueError(f"{text!r} cannot hold an installed lock. Use letters, digits and './_+@-'.")
    return text


def _sbatch_option(text: str) -> str:
    if not (found := re.fullmatch(r"--([a-z][a-z-]*)(=[^\x00-\x1f]*)?", text)):
        raise ValueError(f"{text!r} is not one long option of sbatch. Write it like --qos=short.")
    own = "array chdir error export export-file get-user-env job-name nodes output requeue time wait wrap"
    if found[1] in own.split():
        raise ValueError(f"kiln decides --{found[1]} itself. Remove it.")
    return text


Minutes = Annotated[float, Field(gt=0, le=7 * 24 * 60, allow_inf_nan=False)]


class Remote(Entry):
    url: Annotated[str, AfterValidator(_url)]
    # Targets that hold this remote at once. By default 1 on ssh, 2 in a cloud, and all of them on Slurm.
    max_parallel: Annotated[int, Field(ge=1)] | None = None
    # For which one target may hold the GPUs, over all its attempts.
    minutes: Minutes = 60
    # Further attempts after a fault of the infrastructure.
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    # The caller's variables that the tests get. Their values are masked in all that comes back.
    pass_env: Annotated[tuple[v.Variable, ...], v.Many] = ()
    runtime: RemoteRuntime | None = None
    folder: Annotated[str, AfterValidator(_folder)] = "~/.cache/kernelkiln-remote"
    # Of the `host` runtime.
    python: v.ScriptText = "python3"
    account: v.Name | None = None
    sbatch: Annotated[tuple[Annotated[str, AfterValidator(_sbatch_option)], ...], v.Many] = ()
    queue_minutes: Minutes = 240
    # By the provider's names, in the order in which to try them. By default, those that fit the target.
    gpu_types: Annotated[tuple[v.ScriptText, ...], v.Many] = ()
    # What a cloud starts from where the target's image is not published.
    stock_image: v.ScriptText | None = None
    # For a private image: the id of a RunPod registry credential, or the name of a Modal secret.
    registry_login: v.ScriptText | None = None
    cloud: Literal["secure", "community"] = "secure"
    # In GB.
    disk: Annotated[int, Field(ge=1)] = 60

    @property
    def address(self) -> Address:
        return parse_url(self.url)

    @model_validator(mode="after")
    def _keys_fit_the_url(self) -> Self:
        scheme = self.address.scheme
        for key, schemes in _TAKEN_BY.items():
            if key in self.model_fields_set and scheme not in schemes:
                raise ValueError(f"`{key.replace('_', '-')}` is for {' and '.join(schemes)}, not {scheme}. Remove it.")
        if (scheme, self.runtime) in (("ssh", "apptainer"), ("slurm", "docker")):
            raise ValueError(f"{scheme} has no runtime {self.runtime}. Remove `runtime`, or use env or host.")
        if scheme == "slurm" and len(self.gpu_types) > 1:
            raise ValueError("Slurm takes one type of GPU. Name one, or put a --constraint under `sbatch`.")
        return self
