"""The user's source code, read so that comments, docstrings, layout and the version of Python make no difference."""

import ast
import hashlib
import linecache
import site
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
NOTES = {"ctx", "kind", "type_comment", "annotation", "returns"}  # fields that don't change what code does
MUTATORS = {"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "pop", "remove", "clear", "put"}


def digest(thing: object) -> str:
    return hashlib.sha256(repr(thing).encode(errors="replace")).hexdigest()[:12]


@cache
def is_users(file: str) -> bool:
    """Installed packages are not, and nor is hpo, wherever it lies."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    installed.append(str(Path(__file__).parents[2]))
    path = Path(file).resolve()
    is_installed = any(path.is_relative_to(Path(folder).resolve()) for folder in installed)
    return not is_installed and not file.startswith("<frozen")


def meaning(node: object) -> object:
    """A syntax tree as nested lists. Empty fields are left out, since new versions of Python add them."""
    if isinstance(node, list):
        return [meaning(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, meaning(value)) for name, value in ast.iter_fields(node) if name not in NOTES)
    return [type(node).__name__, *((name, value) for name, value in fields if value is not None and value != [])]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@lru_cache(256)
def _parsed(text: str | bytes) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # a file in the middle of an edit, or a notebook's magic
        return ast.Module([], [])


def tree(file: str) -> ast.Module:
    """Of a file or a notebook's cell. It is empty for code that has no source, as from `exec`."""
    linecache.checkcache(file)
    return _parsed("".join(linecache.getlines(file)))


@lru_cache(256)
def _functions(module: ast.Module) -> dict[tuple[str, int], list[Function]]:
    found: dict[tuple[str, int], list[Function]] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found[node.name, min(each.lineno for each in [node, *node.decorator_list])] = [node]
    return found


@lru_cache(4096)
def definitions(file: str, code: CodeType) -> list[Function]:
    """Several where lambdas share a line. It is cached, since a file may change while its old code runs on."""
    return _functions(tree(file)).get((code.co_name, code.co_firstlineno), [])


def _statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Those of one scope, within its `if` and `with` blocks too."""
    for node in body:
        yield node
        if not isinstance(node, Function | ast.ClassDef | ast.expr):
            yield from _statements(ast.iter_child_nodes(node))


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return [each for target in node.targets for each in getattr(target, "elts", [target])]
    return [node.target] if isinstance(node, ast.AugAssign | ast.AnnAssign) else []


def _root(node: ast.expr) -> str | None:
    return _root(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else getattr(node, "id", None)


@lru_cache(256)
def assignments(module: ast.Module) -> dict[str, list[ast.AST]]:
    """The statements that set each global, or an attribute of each class."""
    found: dict[str, list[ast.AST]] = {}
    for node in _statements(module.body):
        for name in filter(None, map(_root, _targets(node))):
            found.setdefault(name, []).append(node)
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef):
            found.setdefault(node.name, []).extend([*node.bases, *filter(_targets, _statements(node.body))])
    return found


def mutated(function: Function) -> set[str]:
    """The variables, attributes and keys that it changes, such as a counter. They are its state, not its inputs."""
    names: set[str] = set()
    changed: list[ast.expr] = []
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            names.update(node.names)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in MUTATORS:
            changed.append(node.func.value)
        elif getattr(function, "name", "") not in ("__init__", "__post_init__"):
            changed += [target for target in _targets(node) if not isinstance(target, ast.Name)]
    return names | set(map(_last_name, changed))


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Subscript):
        key = node.slice.value if isinstance(node.slice, ast.Constant) else None
        return key if isinstance(key, str) else _last_name(node.value)
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def imported_files(node: ast.AST, file: str, search: list[str]) -> Iterator[str]:
    """The user's files that the imports within `node` would load from `search`. Nothing is imported."""
    for each in ast.walk(node):
        if isinstance(each, ast.Import):
            for alias in each.names:
                yield from _files(alias.name, search)
        elif isinstance(each, ast.ImportFrom):
            folders = [str(parent) for parent in Path(file).absolute().parents][each.level - 1 : each.level]
            for alias in each.names:
                yield from _files(f"{each.module or ''}.{alias.name}".lstrip("."), folders if each.level else search)


def _files(module: str, search: list[str]) -> Iterator[str]:
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, search)) or (spec.origin and not is_users(spec.origin)):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield spec.origin
        search = [str(Path(folder, part)) for folder in search if Path(folder, part).is_dir()]


def script_digests(files: Iterable[str], search: list[str]) -> dict[str, str]:
    """Of whole files by their names, and of the user's files that the Python ones import, however indirectly."""
    found: dict[str, list[str]] = {}
    seen, ahead = set(), list(files)
    while ahead:
        if (file := ahead.pop()) not in seen:
            seen.add(file)
            module = _parsed(Path(file).read_bytes()) if file.endswith(".py") else None
            content = meaning(module) if module and module.body else Path(file).read_bytes()
            found.setdefault(Path(file).name, []).append(digest(content))
            ahead += imported_files(module, file, search) if module else []
    return {name: digest(sorted(digests)) for name, digests in found.items()}
