"""The mistakes that people make in kernels, each as one change to a function's syntax tree."""

import ast
import copy
import inspect

import tilewright.language as T
from tilewright.ir.dtypes import DTYPES

WRONG_KINDS = """None; True; 'text'; ''; b'x'; 0.5; 1e400; 2j; -1; 0; 1; 3; 17; 300; 100000; 2147483648;
    1 << 62; 1 << 70; ...; []; [1, 2]; (); (8, None); ((2, 3), 4); {}; {1: 2}; {1}; T; T.copy; T.float16; float;
    T.serial(4); T.Kernel(1); range(4);
    T.Tensor(4); T.symbolic('s'); T.meta_var(1); lambda: 0; (k for k in [1]); 'ab' * 50""".split(";")
WORDS = ["v", "m", "s", "mte1", "mte2", "mte3", "fix", "all", "C", "V", "ND", "NZ", "nZ", "%d %n", "CAST_ODD", "950"]
ALLOCATORS = ["alloc_shared", "alloc_fragment", "alloc_ub", "alloc_L1", "alloc_L0A", "alloc_L0B", "alloc_L0C"]
BLOCKS = ["with T.Scope('C')", "with T.Scope('V')", "for _ in T.Parallel(8)", "with T.Kernel(1)", "with T.Then()"]
BLOCKS += ["while True", "if {0}", "for _ in {0}", "with {0}", "for _ in T.Pipelined(4, num_stages=3)", "while {0}"]
STATEMENTS = """import os|from os import path|del {0}|global g|class K: pass|def inner(): pass|async def inner(): pass|
    yield {0}|return|return {0}|break|continue|raise|raise {0}|raise ValueError('no')|assert {0}|assert {0} == 0|
    {0}.x = 1|{0} += {1}|{0} = {1}|{0}[0] = {1}|p, q = {0}|p, *q = {0}|p: int|p: {0} = {1}|(p := {0})|{0}({1})|
    p = {0} @ {1}|p = -{0}|p = len({0})|p = sum({0})|p = [k for k in {0}]|p = {0}[{1}]|p = {0} < {1}|p = {0} in {1}|
    p = int({0})|p = abs({0})|p = round({0})|p = max({0}, {1})|p = {0}.T|T.copy(*{0})|T.copy(**{0})|T.sync_all()|
    p = range({0})|p = {0} if {1} else None|p = {{**{0}}}|p = [0, 1][{0}]|p = dict(k=1)[{0}]|p = divmod({0}, {1})|
    try: pass\nfinally: pass|match {0}:\n case 1: pass|for p in range(2): pass\nelse: pass""".split("|")
OPERATORS = [ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult, ast.BitAnd, ast.RShift, ast.Sub, ast.Mult]


def _functions(module):
    return [name for name, value in vars(module).items() if inspect.isfunction(value) and name[0] != "_"]


class Mutator:
    """Each public method makes one kind of mistake, at a place of its own choice."""

    def __init__(self, function, random):
        self._random, self._nodes = random, list(ast.walk(function))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        stored = [node.id for node in self._nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        self._names = stored + [node.arg for node in self._nodes if isinstance(node, ast.arg)]
        allocations = [node for node in self._nodes if isinstance(node, ast.Assign) and "alloc_" in ast.unparse(node)]
        self._tiles = [n.id for node in allocations for n in ast.walk(node.targets[0]) if isinstance(n, ast.Name)]

    def _pick(self, kind, test=lambda node: True):
        return self._random.choice([node for node in self._nodes if isinstance(node, kind) and test(node)])

    def _replace(self, old, new):
        for field, value in ast.iter_fields(self._parents[old]):
            if value is old:
                setattr(self._parents[old], field, new)
            elif isinstance(value, list) and old in value:
                value[value.index(old)] = new

    def _parse(self, choices, suffix="", names=None):
        text = self._random.choice(choices).strip().format(*self._random.choices(names or self._names, k=2))
        return ast.parse(text + suffix).body[0]

    def _wrong_kind(self):
        return ast.parse(self._random.choice(WRONG_KINDS).strip(), mode="eval").body

    def _operand(self):
        """An expression that is neither called nor assigned to."""

        def is_operand(node):
            parent = self._parents[node]
            is_owner = isinstance(parent, ast.Attribute) or getattr(parent, "func", None) is node
            is_special = isinstance(parent, (ast.Expr, ast.FunctionDef, ast.Return)) or isinstance(node, ast.Slice)
            return not (is_owner or is_special or isinstance(getattr(node, "ctx", None), ast.Store))

        return self._pick(ast.expr, is_operand)

    def _statement(self):
        return self._pick(ast.stmt, lambda node: not isinstance(node, (ast.FunctionDef, ast.Return)))

    def _misspelt(self, word):
        at = self._random.randrange(len(word))
        return self._random.choice([word[:at] + word[at + 1 :], word[: at + 1] + word[at:], word.swapcase()]) or "q"

    def misspell(self):
        node = self._pick((ast.Name, ast.Attribute, ast.keyword))
        field = {ast.Name: "id", ast.Attribute: "attr", ast.keyword: "arg"}[type(node)]
        setattr(node, field, self._misspelt(getattr(node, field)))

    def change_string(self):
        node = self._pick(ast.Constant, lambda node: isinstance(node.value, str))
        node.value = self._random.choice([self._misspelt(node.value), *self._random.sample(WORDS, 2)])

    def change_dtype(self):
        node = self._pick(ast.expr, lambda node: str(getattr(node, "attr", getattr(node, "value", ""))) in DTYPES)
        self._replace(node, ast.Constant(self._random.choice(list(DTYPES))))

    def change_number(self):
        node = self._pick(ast.Constant, lambda node: type(node.value) is int)
        n = node.value
        node.value = self._random.choice([0, -1, -n, n + 1, n - 1, n * 2, n // 2, n * 64, 70000, 2**31, 2**40, 2**63])

    def change_memory(self):
        self._pick(ast.Attribute, lambda node: node.attr in ALLOCATORS).attr = self._random.choice(ALLOCATORS)

    def change_function(self):
        node = self._pick(ast.Attribute, lambda node: ast.unparse(node.value) in ("T", "T.tile"))
        module = T if isinstance(node.value, ast.Name) else T.tile
        node.attr = self._random.choice(_functions(module))

    def add_call(self):
        """Any function of the language, with the right number of arguments, picked from what is at hand."""
        prefix, module = self._random.choice([("T", T), ("T.tile", T.tile), ("T.tile", T.tile)])
        name = self._random.choice(_functions(module))
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        needed = [each for each in parameters if each.default is each.empty or self._random.random() < 0.2]
        cuts = ["{0}"] * 8 + ["{0}[0]", "{0}[0, 0]", "{0}[0, :]", "{0}[:8]", "0", "1", "2", "8", "64", "0.5", "'GT'"]
        count = sum(each.kind <= each.VAR_POSITIONAL for each in needed)
        call = ast.parse(f"{prefix}.{name}()").body[0]
        call.value.args = [self._parse(cuts, names=self._tiles or self._names).value for _ in range(count)]
        self._pick(ast.With, lambda node: "Kernel" in ast.unparse(node.items[0])).body.append(call)

    def change_operator(self):
        self._pick((ast.BinOp, ast.AugAssign)).op = self._random.choice(OPERATORS)()

    def pass_wrong_kind(self):
        self._replace(self._operand(), self._wrong_kind())

    def pass_other_name(self):
        self._replace(self._operand(), self._parse(["{0}", "{0}", "{0}[0]", "{0}[0, 0]", "{0}[1:3]"]).value)

    def cut_operand(self):
        node = self._pick(ast.Name, lambda node: node.id in self._names and isinstance(node.ctx, ast.Load))
        cuts = ["0", "0, 0", "0, :", ":, 0", "::2", "1:", "1:, 3:", ":0", ":0, :", ":, ::3", "...", "999, 0", ":, :{0}"]
        self._replace(node, self._parse([f"{node.id}[{cut}]" for cut in cuts]).value)

    def change_count(self):
        """Drop, repeat, add or swap arguments, subscripts, sizes or targets."""
        node = self._pick((ast.Call, ast.Tuple, ast.List), lambda node: getattr(node, "args", 0) != [])
        items = node.args if isinstance(node, ast.Call) else node.elts
        at, other = (self._random.randrange(len(items)) for _ in range(2))
        match self._random.randrange(4):
            case 0:
                del items[at]
            case 1:
                items.insert(at, copy.deepcopy(items[other]))
            case 2:
                items.append(self._wrong_kind())
            case 3:
                items[at], items[other] = items[other], items[at]

    def add_keyword(self):
        names = "transpose count axis dim scale layout init bias dtype num_stages threads pad_value clear step out_idx"
        value = self._random.choice([self._wrong_kind(), self._parse(["{0}", "True"]).value])
        self._pick(ast.Call).keywords.append(ast.keyword(self._random.choice(names.split()), value))

    def change_annotation(self):
        self._pick(ast.arg).annotation = self._random.choice([None, self._wrong_kind()])

    def wrap_statement(self):
        node, block = self._statement(), self._parse(BLOCKS, ": pass")
        block.body = [node]
        self._replace(node, block)

    def move_statement(self):
        node, other = self._statement(), self._statement()
        self._insert(other, copy.deepcopy(node))
        self._replace(node, ast.Pass())

    def add_statement(self):
        self._insert(self._statement(), self._parse(STATEMENTS))

    def _insert(self, before, statement):
        block = self._parents[before].body
        block.insert(block.index(before) if before in block else 0, statement)


MISTAKES = [name for name in vars(Mutator) if not name.startswith("_")] + [
    "pass_wrong_kind",
    "pass_other_name",
    "add_call",
] * 2
