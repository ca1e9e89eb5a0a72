"""GitLab's pipeline."""

import shlex
from typing import Any

from kernelkiln.ci import text
from kernelkiln.ci.plan import Plan
from kernelkiln.ci.text import Lines
from kernelkiln.matrix.model import Tier

Node = dict[str, Any]

_REQUEST = '$CI_PIPELINE_SOURCE == "merge_request_event"'
_NIGHTLY = '$CI_PIPELINE_SOURCE == "schedule" && $KILN_TIER != "weekly"'
_TAG, _MANUAL = "$CI_COMMIT_TAG", '$CI_PIPELINE_SOURCE == "web"'
_RELEASING = f"{_TAG} || {_MANUAL}"
_LOGIN = (
    'export KILN_REGISTRY="${{KILN_REGISTRY:-{registry}}}" DOCKER_CONFIG="$(mktemp -d)"',
    'login="${{KILN_REGISTRY_USER:-$CI_REGISTRY_USER}}:${{KILN_REGISTRY_PASSWORD:-$CI_REGISTRY_PASSWORD}}"',
    """printf '{{"auths":{{"%s":{{"auth":"%s"}}}}}}' "${{KILN_REGISTRY%%/*}}" "$(printf %s "$login" | base64 -w0)" """
    '> "$DOCKER_CONFIG/config.json"',
)


def files(plan: Plan) -> dict[str, str]:
    on_branch = f'$CI_COMMIT_BRANCH == "{plan.matrix.ci.branch}"'
    pipeline = {
        "workflow": {"rules": _rules(_REQUEST, on_branch, _TAG, _MANUAL)},
        "stages": ["check", "gpu", "deliver"],
        **_templates(plan),
        "lint": {"extends": ".python", "stage": "check", "script": Lines(plan.lint)},
        **{f"check {name}": {"extends": ".check", "variables": {"TARGET": name}} for name in plan.matrix.targets},
        **_gpu_jobs(plan),
        "reproduce": _for_each(
            list(plan.matrix.targets), _NIGHTLY, [plan.kiln('reproduce "$TARGET" --runtime docker')]
        ),
        "publish": _publish(plan, f'{on_branch} && $CI_PIPELINE_SOURCE == "push"'),
        "report": _report(plan),
        **_release(plan),
    }
    return {".gitlab-ci.yml": text.dump(pipeline)}


def _rules(*conditions: str) -> list[Node]:
    return [{"if": condition} for condition in conditions]


def _templates(plan: Plan) -> Node:
    out = plan.beside("out")
    results = {"when": "always", "paths": [f"{out}/$TARGET"], "reports": {"junit": f"{out}/$TARGET/junit-*.xml"}}
    commands = [plan.kiln(f'{command} "$TARGET" --runtime docker') for command in ("bundle", "check")]
    # The engine is another container, which sees only the checkout. The cache must be there to be mounted.
    cache = f"{out}/.cache"
    engine = {"DOCKER_HOST": "tcp://docker:2375", "DOCKER_TLS_CERTDIR": "", "KILN_CACHE": f"$CI_PROJECT_DIR/{cache}"}
    return {
        ".python": {"image": "python:3.12", "before_script": Lines([plan.install])},
        ".engine": {"extends": ".python", "services": ["docker:dind"], "variables": engine, "timeout": "3h"},
        ".check": {
            "extends": ".engine",
            "stage": "check",
            "cache": {"key": "kiln-$TARGET-$CI_COMMIT_TAG", "paths": [f"{cache}/ccache"]},
            "script": Lines(commands),
            "artifacts": results,
        },
        ".gpu": {
            "stage": "gpu",
            "timeout": "2h",
            "before_script": Lines(
                [
                    f"git fetch --quiet origin {plan.matrix.ci.branch} && git checkout --quiet --force FETCH_HEAD",
                    f"python3 -m venv {shlex.quote(f'{out}/.tool')} && . {shlex.quote(f'{out}/.tool/bin/activate')}",
                    plan.install,
                ]
            ),
            "script": Lines(_on_bundle(plan)),
            "artifacts": {**results, "paths": [f"{out}/$COMMAND-$TARGET"]},
        },
    }


def _on_bundle(plan: Plan) -> list[str]:
    """The results get a folder of their own, since later jobs unpack every job's into one place."""
    out = shlex.quote(plan.beside("out"))
    return [
        plan.kiln(f'"$COMMAND" "$TARGET" --runtime docker --bundle {out}/"$TARGET/$TARGET.pyz" || status=$?'),
        f'rm {out}/"$TARGET/$TARGET.pyz" && cp -r {out}/"$TARGET" {out}/"$COMMAND-$TARGET"',
        'exit "${status:-0}"',
    ]


def _gpu_jobs(plan: Plan) -> Node:
    label = plan.matrix.ci.label.replace(".", r"\.")
    own = "$CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID"
    by_tier: dict[Tier, Node] = {
        "merge-queue": {"if": f'$CI_MERGE_REQUEST_EVENT_TYPE == "merge_train" && {own}'},
        # A label outlives a push here, so it only offers the job: starting it approves one commit.
        "label": {
            "if": f"$CI_MERGE_REQUEST_LABELS =~ /(^|,){label}(,|$)/ && {own}",
            "when": "manual",
            "allow_failure": True,
        },
        "nightly": {"if": _NIGHTLY},
        "weekly": {"if": '$CI_PIPELINE_SOURCE == "schedule" && $KILN_TIER == "weekly"'},
        "manual": {"if": _MANUAL},
    }
    jobs: Node = {}

    def add(command: str, name: str, rules: list[Node]) -> None:
        jobs[f"{command} {name}"] = {
            "extends": ".gpu",
            "needs": [f"check {name}"],
            "tags": plan.runner(name),
            "resource_group": f"gpu-{len(jobs) % plan.matrix.ci.max_parallel}",
            "variables": {"COMMAND": command, "TARGET": name},
            "rules": [{"if": '$KILN_GPU == "off"', "when": "never"}, *rules],
        }

    for name in filter(plan.matrix.gpu_of, plan.matrix.targets):
        rules = [rule for tier, rule in by_tier.items() if name in plan.on_gpu(tier)]
        if rules := rules + (_rules(_RELEASING) if name in plan.released else []):
            add("test", name, rules)
    for name in filter(plan.matrix.gpu_of, plan.benchmarked):
        add("bench", name, _rules(_NIGHTLY))
    for name in (name for name in plan.benchmarked if not plan.matrix.gpu_of(name)):
        jobs[f"bench {name}"] = {
            "extends": [".gpu", ".engine"],
            "needs": [f"check {name}"],
            "variables": {"COMMAND": "bench", "TARGET": name},
            "rules": _rules(_NIGHTLY),
        }
    return jobs


def _for_each(targets: list[str], when: str, script: list[str]) -> Node:
    return {
        "extends": ".engine",
        "stage": "deliver",
        "dependencies": [],
        "rules": _rules(when),
        "parallel": {"matrix": [{"TARGET": targets}]},
        "script": Lines(script),
    }


def _publish(plan: Plan, when: str) -> Node:
    login = [line.format(registry=plan.matrix.registry or "$CI_REGISTRY_IMAGE") for line in _LOGIN]
    commands = map(plan.kiln, ('check "$TARGET" --runtime docker', 'publish "$TARGET"'))
    named = "" if plan.matrix.registry else " && ($KILN_REGISTRY || $CI_REGISTRY_IMAGE)"
    return _for_each(plan.published, when + named, [*login, *commands])


def _report(plan: Plan) -> Node:
    figures, out = plan.beside("out/figures"), shlex.quote(plan.beside("out"))
    keep = f'[ ! -d "$run" ] || cp -rT "$run" {out}/"figures/$CI_PIPELINE_ID-${{run##*/}}"'
    script = [
        f"mkdir -p {out}/figures",
        f"for run in {out}/bench-*; do {keep}; done",
        plan.kiln(f"report --html {out}/report.html"),
    ]
    return {
        "extends": ".python",
        "stage": "deliver",
        "rules": [{"if": '$CI_PIPELINE_SOURCE == "schedule"', "when": "always"}],
        "cache": {"key": "kiln-figures", "paths": [figures]},
        "script": Lines(script),
        "artifacts": {"paths": [plan.beside("out/report.html"), figures]},
    }


def _release(plan: Plan) -> Node:
    if not plan.released:
        return {}
    gather = {
        "extends": ".python",
        "stage": "deliver",
        "rules": _rules(_RELEASING),
        "script": Lines([plan.release('--tag="${CI_COMMIT_TAG:-}"')]),
        "artifacts": {"paths": [plan.beside("dist")]},
    }
    upload = {
        "image": "python:3.12",
        "stage": "deliver",
        "needs": ["gather"],
        "rules": _rules(f'{_TAG} && $CI_PIPELINE_SOURCE == "push"', f'{_MANUAL} && $PUBLISH == "true"'),
        "environment": "pypi",
        "id_tokens": {"PYPI_ID_TOKEN": {"aud": "pypi"}},
        "script": Lines(
            ["python -m pip install --quiet twine", f"twine upload {shlex.quote(plan.beside('dist/pypi'))}/*"]
        ),
    }
    return {"gather": gather, **({"pypi": upload} if plan.uploaded else {})}
