"""Rewrites a function's syntax tree, so that the function tells a recorder of all that it does.

    self.dense(x)    becomes    R.result(R.call(R.result(R.attribute(self, "dense").dense), x)())

The recorder hears of each step before it happens. The step itself still runs in the function's own
frame, so `super()`, warnings and tracebacks behave as before. The names of the recorder's methods
are those of `Listener`. Syntax that is not listed here makes the function report a refusal.
"""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any

# Stands for the recorder in the tree. It is replaced among the compiled code's constants.
PLACEHOLDER = "<the recorder of zentf-launch>"
# These nodes do nothing by themselves that the recorder must hear of.
_PASSIVE = (
    *(ast.Module, ast.Pass, ast.Break, ast.Continue, ast.Raise, ast.Delete),
    *(ast.Constant, ast.Tuple, ast.Slice, ast.arguments, ast.expr_context),
    *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop),
)


def _tell(method: str, near: Any, *arguments: Any) -> Any:
    """The expression `R.method(*arguments)`. Arguments that are not syntax become constants."""
    listening = ast.Call(ast.Attribute(ast.Constant(PLACEHOLDER), "__call__", ast.Load()), [], [])
    recorder = ast.Attribute(listening, "recorder", ast.Load())
    given = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    call = ast.Call(ast.Attribute(recorder, method, ast.Load()), given, [])
    return ast.copy_location(call, near)


def _statement(method: str, near: Any, *arguments: Any) -> ast.stmt:
    return ast.copy_location(ast.Expr(_tell(method, near, *arguments)), near)


def _run(prepared: Any) -> Any:
    """Calls what the recorder has prepared, and tells it the result."""
    return _tell("result", prepared, ast.copy_location(ast.Call(prepared, [], []), prepared))


def _copy(node: Any) -> Any:
    """Of a dotted name, to be read."""
    if isinstance(node, ast.Name):
        return ast.copy_location(ast.Name(node.id, ast.Load()), node)
    return ast.copy_location(ast.Attribute(_copy(node.value), node.attr, ast.Load()), node)


class Instrumenter(ast.NodeTransformer):
    """Rewrites every function in a tree."""

    def __init__(self) -> None:
        self._class_name = ""
        # The names that the function which is being rewritten declares `global` or `nonlocal`.
        self._declared: set[str] = set()

    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, _PASSIVE):
            return super().generic_visit(node)
        name = type(node).__name__
        if isinstance(node, ast.stmt):
            return [_statement("unmodelled", node, name), super().generic_visit(node)]
        if isinstance(node, ast.expr):
            return ast.copy_location(
                ast.BoolOp(ast.Or(), [_tell("unmodelled", node, name), node]), node
            )
        return node

    def _all(self, nodes: list[Any]) -> list[Any]:
        visited = map(self.visit, nodes)
        return [x for each in visited for x in (each if isinstance(each, list) else [each])]

    def _used(self, node: Any) -> Any:
        """For a value that goes to code which is not instrumented, and may read all of it."""
        if isinstance(node, ast.Constant | ast.Starred):
            return self.visit(node)
        return _tell("used", node, self.visit(node))

    def _iterated(self, node: Any, target: Any = None) -> Any:
        """Unpacking reads into the items as well."""
        if isinstance(target, ast.Tuple | ast.List):
            return self._used(node)
        return _tell("iterated", node, self.visit(node))

    def _tested(self, node: Any) -> Any:
        if isinstance(node, ast.BoolOp):
            node.values = [self._tested(each) for each in node.values]
            return node
        return _tell("tested", node, self.visit(node))

    def _branch(self, node: Any) -> Any:
        way = ast.IfExp(self._tested(node), ast.Constant(True), ast.Constant(False))
        return _tell("result", node, ast.copy_location(way, node))

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node

    def visit_Name(self, node: ast.Name) -> Any:
        name = self._mangled(node.id)
        if isinstance(node.ctx, ast.Store) and node.id in self._declared:
            reader: Any = ast.parse(f"lambda: {node.id}", mode="eval").body
            holder = _tell("variable", node, reader, name)
            return ast.copy_location(ast.Attribute(holder, "value", ast.Store()), node)
        return _tell("name", node, node, name) if isinstance(node.ctx, ast.Load) else node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        node.value = self.visit(node.value)
        return node

    @contextlib.contextmanager
    def _new_scope(self) -> Iterator[None]:
        outer, self._declared = self._declared, set()
        yield
        self._declared = outer

    def _mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and self._class_name
        return f"_{self._class_name}{name}" if is_private else name

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        is_read, name = isinstance(node.ctx, ast.Load), self._mangled(node.attr)
        node.value = _tell("attribute" if is_read else "store", node, self.visit(node.value), name)
        return _tell("result", node, node) if is_read else node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        holder, key = self.visit(node.value), self.visit(node.slice)
        if isinstance(node.ctx, ast.Load):
            return _run(_tell("item", node, holder, key))
        node.value, node.slice = _tell("store", node, holder, None), key
        return node

    def visit_Starred(self, node: ast.Starred) -> Any:
        is_read = isinstance(node.ctx, ast.Load)
        node.value = self._iterated(node.value) if is_read else self.visit(node.value)
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        """A result that is dropped may differ in a trace, as an assertion's op does from None."""
        is_call, node.value = isinstance(node.value, ast.Call), self.visit(node.value)
        node.value = node.value.args[0] if is_call else node.value
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        prepared = _tell("call", node, self.visit(node.func), *self._all(node.args))
        for keyword in node.keywords:
            keyword.value = (self.visit if keyword.arg else self._iterated)(keyword.value)
        prepared.keywords = node.keywords
        return _run(prepared)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        node.left, node.right = self._used(node.left), self._used(node.right)
        return _tell("result", node, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        node.operand = (self._tested if isinstance(node.op, ast.Not) else self._used)(node.operand)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        node.values = [*map(self._tested, node.values[:-1]), self.visit(node.values[-1])]
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        operator, *others = node.ops
        if others or not isinstance(operator, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            node.left, *node.comparators = map(self._used, [node.left, *node.comparators])
            return _tell("result", node, node)
        method = "identical" if isinstance(operator, ast.Is | ast.IsNot) else "contains"
        test = _run(_tell(method, node, *self._all([node.left, *node.comparators])))
        is_negated = isinstance(operator, ast.IsNot | ast.NotIn)
        return ast.copy_location(ast.UnaryOp(ast.Not(), test), node) if is_negated else test

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        node.test = self._branch(node.test)
        node.body, node.orelse = self._all([node.body, node.orelse])
        return node

    def _formatted(self, node: ast.JoinedStr) -> ast.JoinedStr:
        for part in (each for each in node.values if isinstance(each, ast.FormattedValue)):
            part.value = self._used(part.value)
            if isinstance(part.format_spec, ast.JoinedStr):
                self._formatted(part.format_spec)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return _tell("result", node, self._formatted(node))

    def visit_List(self, node: ast.List | ast.Set) -> Any:
        node.elts = self._all(node.elts)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        return _tell("made", node, node) if is_read else node

    visit_Set = visit_List

    def visit_Dict(self, node: ast.Dict) -> Any:
        pairs = zip(node.keys, node.values, strict=True)
        node.values = [self.visit(x) if key else self._iterated(x) for key, x in pairs]
        node.keys = [key and self._used(key) for key in node.keys]
        return _tell("made", node, node)

    def visit_ListComp(self, node: Any) -> Any:
        for loop in node.generators:
            loop.iter = self._iterated(loop.iter, loop.target)
            with self._new_scope():
                loop.target = self.visit(loop.target)
            loop.ifs = [self._branch(each) for each in loop.ifs]
        if isinstance(node, ast.DictComp):
            node.key, node.value = self._used(node.key), self.visit(node.value)
        else:
            is_lazy = isinstance(node, ast.GeneratorExp)
            node.elt = self._used(node.elt) if is_lazy else self.visit(node.elt)
        return _tell("made", node, node)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> Any:
        if node.value:
            node.value = self._used(node.value)
        return node

    visit_YieldFrom = visit_Yield

    def _with_defaults(self, arguments: ast.arguments) -> None:
        arguments.defaults = self._all(arguments.defaults)
        arguments.kw_defaults = [each and self.visit(each) for each in arguments.kw_defaults]

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        self._with_defaults(node.args)
        node.body = _tell("returned", node.body, self.visit(node.body))
        return _tell("made", node, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self._with_defaults(node.args)
        made = _tell("made", node).func
        made.lineno = made.end_lineno = node.lineno
        made.col_offset = made.end_col_offset = node.col_offset
        node.decorator_list = [*map(self._used, node.decorator_list), made]
        with self._new_scope():
            node.body = self._all(node.body)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        outer, self._class_name = self._class_name, node.name.lstrip("_")
        with self._new_scope():
            node.body, self._class_name = self._all(node.body), outer
        return [_statement("unmodelled", node, "class"), node]

    def visit_Return(self, node: ast.Return) -> Any:
        if node.value:
            node.value = _tell("returned", node, self.visit(node.value))
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        is_local = all(isinstance(each, ast.Name) for each in node.targets)
        node.value = self.visit(node.value) if is_local else self._used(node.value)
        node.targets = self._all(node.targets)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value:
            is_local = isinstance(node.target, ast.Name)
            node.value = self.visit(node.value) if is_local else self._used(node.value)
            node.target = self.visit(node.target)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        node.value = self._used(node.value)
        target, node.target = node.target, self.visit(node.target)
        if isinstance(target, ast.Name):
            return [_statement("updated", node, self.visit(_copy(target))), node]
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        self._declared.update(node.names)
        return [node, _statement("declared", node, tuple(map(self._mangled, node.names)))]

    visit_Nonlocal = visit_Global

    def visit_If(self, node: ast.If | ast.While) -> Any:
        node.test = self._branch(node.test)
        node.body, node.orelse = self._all(node.body), self._all(node.orelse)
        return node

    visit_While = visit_If

    def visit_Assert(self, node: ast.Assert) -> Any:
        node.test = self._branch(node.test)
        return node

    def visit_For(self, node: ast.For) -> Any:
        node.iter, node.target = self._iterated(node.iter, node.target), self.visit(node.target)
        node.body, node.orelse = self._all(node.body), self._all(node.orelse)
        return node

    def visit_With(self, node: ast.With) -> Any:
        for item in node.items:
            item.context_expr = _tell("entered", node, self.visit(item.context_expr))
            item.optional_vars = item.optional_vars and self.visit(item.optional_vars)
        node.body = self._all(node.body)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        node.body, node.orelse = self._all(node.body), self._all(node.orelse)
        node.finalbody = self._all(node.finalbody)
        for handler in node.handlers:
            handler.body = [_statement("unmodelled", handler, "except"), *self._all(handler.body)]
        return [_statement("tried", node), node]

    def visit_Match(self, node: ast.Match) -> Any:
        """A pattern must keep its syntax, so the names in it are read beforehand as well."""
        reads = []
        for part in (x for case in node.cases for x in ast.walk(case.pattern)):
            names = [getattr(part, "cls", None), getattr(part, "value", None)]
            names += getattr(part, "keys", [])
            if isinstance(part, ast.MatchClass):
                reads.append(_statement("attribute", node, self.visit(_copy(part.cls)), "__mro__"))
            elif isinstance(part, ast.pattern):
                dotted = (each for each in names if isinstance(each, ast.Attribute))
                reads += [_statement("used", node, self.visit(_copy(each))) for each in dotted]
        node.subject = self._used(node.subject)
        for case in node.cases:
            case.guard = case.guard and self._branch(case.guard)
            case.body = [_statement("result", case.body[0], True), *self._all(case.body)]
        return [*reads, node]
