"""Works out the arguments of setup() that are built from constants, without running setup.py.

A name counts as a constant only if every use of it in the file is understood. Anything else raises Computed, with the
line that is the cause.
"""

import ast
from collections.abc import Collection, Iterator

from kernelkiln.project.setup_py import Computed

# For each key of a dict, the code of its value, or the reason why that is not known.
Entries = dict[str, ast.expr | Computed]

_SETUP_MODULES = ("setuptools", "distutils.core")
# With these arguments, other code decides the requirements.
_HOOKS = ("pbr", "distclass")
# These commands write the metadata, and can put other requirements in it.
METADATA_COMMANDS = ("egg_info", "dist_info")
_REQUIREMENT_KEYS = ("install_requires", "setup_requires", "extras_require")
_READING_FUNCTIONS = ("list", "tuple", "sorted", "len", "print")
_ADDING_METHODS = ("append", "extend", "update")


class _Conditional(Computed):
    """A value that depends on a condition, with all that it can be."""

    def __init__(self, cause: ast.AST, key: str, choices: list[ast.expr | Computed]) -> None:
        super().__init__(*_because(cause, f"`{key}` depends on a condition").args)
        self.choices = choices


class Constants:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._setups = [node for node in self._nodes if isinstance(node, ast.Call) and self._is_setup(node.func)]

    def setup_arguments(self) -> Entries:
        """Return every keyword argument that setup() can get."""
        if len(self._setups) != 1:
            raise Computed(f"setup.py has {len(self._setups) or 'no'} calls of setuptools' setup()")
        call = self._setups[0]
        arguments = self._of_keywords(call.keywords)
        if call.args or any(hook in arguments for hook in _HOOKS):
            raise _because(call, "setup() leaves them to other code")
        self._require_no_other_setup(call)
        if "cmdclass" in arguments and (own := self.keys(arguments["cmdclass"]) & {*METADATA_COMMANDS}):
            raise _because(call, f"the project's own `{min(own)}` command may change them")
        for node in self._nodes:
            if (key := _attribute_named(node)) in _REQUIREMENT_KEYS:
                raise _because(node, f"code that uses `.{key}` may change them")
        return arguments

    def require_no_sign_of_change(self, keys: Collection[str]) -> None:
        """Raise Computed if the file has code that can change these arguments, although they are literals or absent.

        This asks less than `setup_arguments`. Most projects have a `cmdclass` or a `distclass` that kiln cannot see
        into, and that alone should not cost them an image each time that they lock.
        """
        for node in self._nodes:
            if (key := _attribute_named(node)) in keys:
                raise _because(node, f"code that uses `.{key}` may change them")
            if "install_requires" in keys and (own := _keys_set_by(node) & {*METADATA_COMMANDS}):
                raise _because(node, f"the project's own `{min(own)}` command may change them")
            if isinstance(node, ast.keyword) and node.arg in keys:
                for name in (each for each in ast.walk(node) if isinstance(each, ast.Name)):
                    # This refuses a list that has a second name, or whose name other code can set.
                    self._assignments(name)

    def keys(self, node: ast.expr | Computed) -> set[str]:
        """Return every key that a dict can have, even if a condition chooses among several dicts."""
        if isinstance(node, _Conditional):
            return {key for choice in node.choices for key in self.keys(choice)}
        return set(self.entries(node))

    def value(self, node: ast.expr | Computed) -> str | list[str]:
        """Return the value of an expression that gives a string or a list of strings."""
        match node:
            case Computed():
                raise node
            case ast.Constant(value=str(text)):
                return text
            case ast.JoinedStr(values=parts):
                return "".join(map(self.text, parts))
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return self.text(inner)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [text for item in items for text in self._spread(item)]
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                first = self.value(left)
                return first + self.text(right) if isinstance(first, str) else first + self._texts(right)
            case ast.Name():
                return self._value_of_name(node)
        raise _not_constant(node)

    def text(self, node: ast.expr | Computed) -> str:
        if isinstance(value := self.value(node), str):
            return value
        raise node if isinstance(node, Computed) else _not_constant(node)

    def entries(self, node: ast.expr | Computed) -> Entries:
        """Return every key that a dict can have. Its values are worked out only if they are asked for."""
        match node:
            case Computed():
                raise node
            case ast.Dict(keys=keys, values=values):
                found: Entries = {}
                for key, value in zip(keys, values, strict=True):
                    found |= {self.text(key): value} if key else self.entries(value)
                return found
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if not self._bindings("dict"):
                return self._of_keywords(keywords)
            case ast.IfExp(body=first, orelse=second):
                return _conditional(node, self.entries(first), self.entries(second))
            case ast.Name():
                return self._entries_of_name(node)
        raise _not_constant(node)

    def _texts(self, node: ast.expr) -> list[str]:
        if isinstance(value := self.value(node), str):
            raise _not_constant(node)
        return value

    def _spread(self, item: ast.expr) -> list[str]:
        return self._texts(item.value) if isinstance(item, ast.Starred) else [self.text(item)]

    def _of_keywords(self, keywords: list[ast.keyword]) -> Entries:
        found: Entries = {}
        for keyword in keywords:
            found |= {keyword.arg: keyword.value} if keyword.arg else self.entries(keyword.value)
        return found

    def _value_of_name(self, name: ast.Name) -> str | list[str]:
        (first, code), *others = self._assignments(name)
        if others:
            raise _because(others[0][0], f"`{name.id}` is set in more than one place")
        value = self.value(code)
        for change in self._changes(name.id, is_mutable=not isinstance(value, str)):
            if isinstance(value, str) or not self._runs_between(first, change, name):
                raise _because(change, f"`{name.id}` may be changed")
            match change:
                case ast.AugAssign(op=ast.Add(), value=more):
                    value = value + self._texts(more)
                case ast.Expr(value=ast.Call(func=ast.Attribute(attr="extend"), args=[more])):
                    value = value + self._texts(more)
                case ast.Expr(value=ast.Call(func=ast.Attribute(attr="append"), args=[item])):
                    value = [*value, self.text(item)]
                case _:
                    raise _because(change, f"`{name.id}` may be changed")
        return value

    def _entries_of_name(self, name: ast.Name) -> Entries:
        (first, code), *others = self._assignments(name)
        found = self.entries(code)
        for statement, code in others:
            found = _conditional(statement, found, self.entries(code))
        for change in self._changes(name.id, is_mutable=True):
            match change:
                case ast.Assign(targets=[ast.Subscript(slice=key)], value=value):
                    more: Entries = {self.text(key): value}
                case ast.Expr(value=ast.Call(func=ast.Attribute(attr="update"), args=dicts, keywords=keywords)):
                    more = {key: value for each in dicts for key, value in self.entries(each).items()}
                    more |= self._of_keywords(keywords)
                case _:
                    raise _because(change, f"`{name.id}` may be changed")
            if others or not self._runs_between(first, change, name):
                more = _conditional(change, {key: found[key] for key in more if key in found}, more)
            found |= more
        return found

    def _assignments(self, name: ast.Name) -> list[tuple[ast.stmt, ast.expr]]:
        """Return each statement that sets a name, with its value. Raise Computed if anything else can set it."""
        for node in self._nodes:
            match node:
                case ast.alias(name="*") | ast.Name(id="globals" | "locals" | "vars"):
                    raise _because(node, f"code that kiln cannot see may set `{name.id}`")
                case ast.Name(id="exec" | "eval") | ast.Attribute(attr="exec") if not self._runs_apart(node):
                    raise _because(node, f"code that kiln cannot see may set `{name.id}`")
        found: list[tuple[ast.stmt, ast.expr]] = []
        for binding in self._bindings(name.id):
            match statement := self._parents[binding]:
                case ast.Assign(targets=[_], value=value) | ast.AnnAssign(value=ast.expr() as value):
                    found.append((statement, value))
                case ast.AugAssign():
                    pass
                case _:
                    raise _because(binding, f"`{name.id}` is not a constant")
        if not found:
            raise _not_constant(name)
        return sorted(found, key=lambda each: _position(each[0]))

    def _runs_apart(self, function: ast.AST) -> bool:
        """Tell whether this use of exec or eval is a call that gives the code new dicts for its names."""

        def is_new_dict(node: ast.AST | None) -> bool:
            match node:
                case ast.Dict() | ast.Call(func=ast.Name(id="dict")):
                    return True
                case ast.Name(id=name) if bindings := self._bindings(name):
                    statements = [self._parents[each] for each in bindings]
                    values = [
                        each.value if isinstance(each, ast.Assign | ast.AnnAssign) else None for each in statements
                    ]
                    return all(not isinstance(each, ast.Name) and is_new_dict(each) for each in values)
            return False

        match self._parents[function]:
            case ast.Call(func=called, args=[_, *scopes], keywords=[]) if called is function and scopes:
                return all(map(is_new_dict, scopes))
        return False

    def _bindings(self, name: str) -> list[ast.AST]:
        """Return all that gives this name a value. Scopes are not told apart, which can only make it less certain."""

        def bound(node: ast.AST) -> object:
            match node:
                case ast.Name(ctx=ast.Load()) | ast.keyword():
                    return None
                case ast.alias():
                    return node.asname or node.name.partition(".")[0]
            return next(filter(None, (getattr(node, field, None) for field in ("id", "name", "arg", "rest"))), None)

        return [node for node in self._nodes if bound(node) == name]

    def _uses(self, name: str) -> list[ast.Name]:
        return sorted((each for each in self._nodes if isinstance(each, ast.Name) and each.id == name), key=_position)

    def _changes(self, name: str, *, is_mutable: bool) -> Iterator[ast.stmt]:
        """Yield the statements that add to a name's value. Raise Computed if it may be changed in another way."""
        for use in self._uses(name):
            parent = self._parents[use]
            statement = self._parents.get(parent)
            if isinstance(parent, ast.AugAssign) and parent.target is use:
                yield parent
            elif not is_mutable or not isinstance(use.ctx, ast.Load):
                continue
            elif isinstance(statement, ast.Assign) and statement.targets == [parent]:
                yield statement
            elif call := self._adding_call(use):
                yield call
            elif not self._is_only_read(use, {name}):
                raise _because(use, f"`{name}` may be changed")

    def _adding_call(self, use: ast.Name) -> ast.Expr | None:
        method = self._parents[use]
        if isinstance(method, ast.Attribute) and method.attr in _ADDING_METHODS:
            call = self._parents[method]
            if (
                isinstance(call, ast.Call)
                and call.func is method
                and isinstance(whole := self._parents[call], ast.Expr)
            ):
                return whole
        return None

    def _is_only_read(self, node: ast.AST, seen: set[str]) -> bool:
        """Tell whether the list or dict that `node` gives stays as it is, under whatever other name it gets."""
        match parent := self._parents[node]:
            case ast.BinOp(op=ast.Add()) | ast.AugAssign(op=ast.Add()) | ast.Starred() | ast.FormattedValue():
                return True
            case ast.For() | ast.comprehension() | ast.If() | ast.Compare():
                return True
            case ast.Dict() | ast.IfExp() | ast.keyword():
                return self._is_only_read(parent, seen)
            case ast.Call() if parent in self._setups:
                return True
            case ast.Call(func=ast.Name(id=function)) if not self._bindings(function):
                return function in _READING_FUNCTIONS or (function == "dict" and self._is_only_read(parent, seen))
            case ast.Call(func=ast.Attribute(value=ast.Name() as receiver, attr=method)) if self._adding_call(receiver):
                return method == "extend" or (method == "update" and self._stays(receiver.id, seen))
            case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=holder))]):
                return self._stays(holder, seen)
            case ast.Assign(targets=[ast.Name(id=other)]) | ast.AnnAssign(target=ast.Name(id=other)):
                # Adding to a dict leaves the lists in it alone, but adding to a second name of a list does not.
                return self._stays(other, seen, may_grow=isinstance(node, ast.Dict | ast.Call))
        return False

    def _stays(self, name: str, seen: set[str], *, may_grow: bool = True) -> bool:
        """Tell whether nothing changes what this name holds."""

        def is_harmless(use: ast.Name) -> bool:
            parent = self._parents[use]
            is_set = isinstance(parent, ast.Subscript) and isinstance(self._parents[parent], ast.Assign)
            if self._adding_call(use) or (is_set and isinstance(getattr(parent, "ctx", None), ast.Store)):
                return may_grow
            if not isinstance(use.ctx, ast.Load):
                return may_grow or not isinstance(parent, ast.AugAssign)
            return self._is_only_read(use, seen | {name})

        return name not in seen and all(map(is_harmless, self._uses(name)))

    def _runs_between(self, assignment: ast.stmt, change: ast.stmt, read: ast.Name) -> bool:
        """Tell whether a change runs exactly once, after the assignment and before the value is read."""
        block = getattr(self._parents[assignment], "body", [])
        inside: ast.AST = read
        while inside not in block and inside in self._parents:
            inside = self._parents[inside]
        steps = [assignment, change, inside]
        return [statement for statement in block if statement in steps] == steps

    def _require_no_other_setup(self, call: ast.Call) -> None:
        """Raise Computed if another setup(), or this one under another name, may be the one that runs."""
        for node in self._nodes:
            match node:
                case ast.Name(id="setup") | ast.Attribute(attr="setup"):
                    is_other = node is not call.func
                case ast.alias(name="setup", asname=str()):
                    is_other = True
                case ast.alias(asname="setuptools" | "distutils"):
                    is_other = True
                case ast.ImportFrom(module=module, names=[ast.alias(name="*")]):
                    is_other = module not in _SETUP_MODULES and isinstance(call.func, ast.Name)
                case ast.Call(func=ast.Name(id="dict") | ast.Attribute(attr="update")):
                    is_other = False
                case ast.Call(keywords=keywords) if node is not call:
                    is_other = _attribute_named(node) == "setup" or any(k.arg in _REQUIREMENT_KEYS for k in keywords)
                case _:
                    is_other = False
            if is_other:
                raise _because(node, "code that kiln cannot see may call another setup()")

    def _is_setup(self, function: ast.expr) -> bool:
        match function:
            case ast.Name(id="setup"):
                origins = [getattr(self._parents[each], "module", None) for each in self._bindings("setup")]
                return bool(origins) and all(origin in _SETUP_MODULES for origin in origins)
            case ast.Attribute(value=module, attr="setup"):
                return ast.unparse(module) in _SETUP_MODULES
        return False


def _position(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _because(node: ast.AST, fact: str) -> Computed:
    return Computed(f"setup.py:{getattr(node, 'lineno', 1)}: {fact}")


def _not_constant(node: ast.expr) -> Computed:
    code = ast.unparse(node)
    return _because(node, f"`{code if len(code) <= 60 else code[:57] + '...'}` is not a constant")


def _attribute_named(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(attr=name):
            return name
        case ast.Call(func=ast.Name(id="getattr" | "setattr"), args=[_, ast.Constant(value=str(name)), *_]):
            return name
    return None


def _keys_set_by(node: ast.AST) -> set[str]:
    """Return the constant keys that this code puts in a dict."""
    match node:
        case ast.Dict(keys=keys):
            return {str(key.value) for key in keys if isinstance(key, ast.Constant)}
        case ast.Subscript(slice=ast.Constant(value=str(key)), ctx=ast.Store()) | ast.keyword(arg=str(key)):
            return {key}
    return set()


def _conditional(cause: ast.AST, *choices: Entries) -> Entries:
    keys = dict.fromkeys(key for entries in choices for key in entries)
    return {key: _Conditional(cause, key, [each[key] for each in choices if key in each]) for key in keys}
