"""The few constructs to which `T` gives a meaning that Python cannot give them by running them as they stand.

- A name made by `T.alloc_var`, or a parameter marked `T.Ref`, is read and stored through.
- Inside `T.Parallel`, and in macros, which may be called there, conditions and assignments respect the active points.
- `with T.Scope` may skip its body.
- A shared tile or a fragment belongs to the Cube if a matmul uses it.

Everything else, including every name's scope and lifetime, is left to Python.
"""

import ast

from oracle import cores, points

HELPERS = {"_points": points, "_cores": cores}
_MATMULS = ("gemm", "gemm_v0", "mma", "gemm_blockscaled")


def compiled(source):
    """The code, and the names of `T` that it uses. The import of `T` is left out."""
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if not isinstance(node, ast.Import) or node.names[0].asname != "T"]
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    _mark_cube_tiles(tree)
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        _Variables(function).visit(function)
        _Points(is_active="T.macro" in map(ast.unparse, function.decorator_list)).visit(function)
    return compile(ast.fix_missing_locations(tree), "<kernel>", "exec"), used


def _calls(node, *names):
    return isinstance(node, ast.Call) and ast.unparse(node.func) in [f"T.{name}" for name in names]


def _expression(template, *parts):
    return ast.parse(template.format(*(f"({ast.unparse(part)})" for part in parts)), mode="eval").body


def _root_name(node):
    """The tile behind subscripts and views."""
    while isinstance(node, ast.Subscript) or _calls(node, "reshape", "view"):
        node = node.value if isinstance(node, ast.Subscript) else node.args[0]
    return getattr(node, "id", None)


def _mark_cube_tiles(tree):
    names = {_root_name(arg) for node in ast.walk(tree) if _calls(node, *_MATMULS) for arg in node.args[:3]}
    bindings = [
        node for node in ast.walk(tree) if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    ]
    for binding in sorted(bindings, key=lambda node: -node.lineno):  # a view comes after the tile that it shows
        if binding.targets[0].id in names and _calls(binding.value, "alloc_shared", "alloc_fragment"):
            binding.value.func.attr = "alloc_L1"
        elif binding.targets[0].id in names and _calls(binding.value, "reshape", "view"):
            names.add(_root_name(binding.value))


def _spelt_out(node):
    """`x += y` as `x = x + y`."""
    return ast.Assign([node.target], ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value))


class _Variables(ast.NodeTransformer):
    def __init__(self, function):
        made = (node for node in ast.walk(function) if isinstance(node, ast.Assign) and _calls(node.value, "alloc_var"))
        references = (arg for arg in function.args.args if arg.annotation and ast.unparse(arg.annotation) == "T.Ref")
        self.names = {node.targets[0].id for node in made} | {arg.arg for arg in references}

    def visit_Name(self, node):
        return _expression("{}.get()", node) if node.id in self.names and isinstance(node.ctx, ast.Load) else node

    def visit_Assign(self, node):
        self.generic_visit(node)
        if getattr(node.targets[0], "id", None) not in self.names or _calls(node.value, "alloc_var"):
            return node
        return ast.Expr(_expression("{}.set({})", node.targets[0], node.value))

    def visit_AugAssign(self, node):
        if getattr(node.target, "id", None) not in self.names:
            return self.generic_visit(node)
        return self.visit(_spelt_out(node))

    def visit_With(self, node):
        self.generic_visit(node)
        scope = node.items[0].context_expr
        return (
            ast.If(_expression("_cores.in_scope({})", *scope.args), node.body, []) if _calls(scope, "Scope") else node
        )


class _Points(ast.NodeTransformer):
    def __init__(self, is_active):
        self.is_active = is_active

    def visit(self, node):
        outer = self.is_active
        self.is_active = outer or (isinstance(node, ast.For) and _calls(node.iter, "Parallel"))
        node = self.generic_visit(node)
        rewritten = getattr(self, f"at_{type(node).__name__}", None) if self.is_active else None
        self.is_active = outer
        return rewritten(node) if rewritten else node

    def at_If(self, node):
        if any(isinstance(part, (ast.Break, ast.Continue, ast.Return)) for part in ast.walk(node)):
            return node
        arms, node.test = _expression("_points.arms({})", node.test), ast.Name("_arm", ast.Load())
        return ast.For(ast.Name("_arm", ast.Store()), arms, [node], [])

    def at_IfExp(self, node):
        return _expression("_points.choose({}, lambda: {}, lambda: {})", node.test, node.body, node.orelse)

    def at_BoolOp(self, node):
        helper, result = "both" if isinstance(node.op, ast.And) else "either", node.values[-1]
        for value in reversed(node.values[:-1]):
            result = _expression(f"_points.{helper}({{}}, lambda: {{}})", value, result)
        return result

    def at_UnaryOp(self, node):
        return _expression("_points.negation({})", node.operand) if isinstance(node.op, ast.Not) else node

    def at_Assign(self, node):
        if isinstance(node.targets[0], ast.Name):
            node.value = _expression("_points.rebound({}, lambda: {})", node.value, node.targets[0])
        return node

    def at_AugAssign(self, node):
        return self.at_Assign(_spelt_out(node)) if isinstance(node.target, ast.Name) else node
