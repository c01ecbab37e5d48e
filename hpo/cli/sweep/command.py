"""A sweep's `command`, with its macros as placeholders."""

from collections.abc import Iterator
from typing import Any

from hpo.cli.sweep.lines import Line
from hpo.errors import UsageError

DEFAULT = ["${env}", "${interpreter}", "${program}", "${args}"]
_FORMS = {  # what each macro makes of one parameter
    "${args}": ["--NAME={NAME}"],
    "${args_no_boolean_flags}": ["--NAME={NAME}"],
    "${args_no_equals}": ["--NAME", "{NAME}"],
    "${args_no_hyphens}": ["NAME={NAME}"],
    "${args_append_hydra}": ["+NAME={NAME}"],
    "${args_override_hydra}": ["++NAME={NAME}"],
}


def command_lines(sweep: dict[str, Any], specs: dict[str, Any]) -> Iterator[Line]:
    given = sweep.get("command", DEFAULT)
    if not isinstance(given, list) or not given or not all(isinstance(part, str) for part in given):
        raise UsageError("command must be a list of arguments, such as [python, train.py, '${args}'].", "command")
    if "program" not in sweep and "${program}" in given:
        yield Line(note="The sweep names no program. Put yours in the place of train.py.")
    macros = {
        "${env}": ["env"] if "=" in "".join(given[1:2]) else [],  # it is needed only to set variables
        "${interpreter}": ["python"],
        "${program}": [str(sweep.get("program", "train.py"))],
        "${args_json}": ["{params_json}"],
        "${args_json_file}": ["{params_file}"],
    }
    macros |= {macro: [part for item in specs.items() for part in _arguments(macro, *item)] for macro in _FORMS}
    for part in given:
        if "${envvar" in part:
            yield Line(note=f"hpo doesn't expand {part}. Write the value in its place.")
    yield Line("command", [argument for part in given for argument in macros.get(part, [part])])
    variables = [Line(f"WANDB_{key.upper()}", str(sweep[key])) for key in ("project", "entity") if key in sweep]
    yield Line("env", section=[Line("WANDB_SWEEP_PARAM_PATH", "{wandb_params}", "fills wandb.config"), *variables])


def _arguments(macro: str, name: str, spec: Any) -> list[str]:
    is_flag = isinstance(spec, list) and any(isinstance(value, bool) for value in spec)
    forms = ["{--NAME}"] if is_flag and macro == "${args_no_boolean_flags}" else _FORMS[macro]
    return [form.replace("NAME", name) for form in forms]
