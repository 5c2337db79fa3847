"""`stencilc lsp` over standard input and output, with pygls as the editor."""

import asyncio
import os
import subprocess

import pytest
import pytest_lsp
from conftest import BINARY
from lsprotocol import types
from pygls.exceptions import JsonRpcMethodNotFound

pytestmark = pytest.mark.asyncio

PROGRAM = """\
# Waves.
param n = 8  # cells across
const w = [1/n, 2.5]
grid g [x: n, y: 2*n] periodic(x, y)
# Pressure.
field u, v: f32 on g
field f: f64[3] on g
fn d2(a, axis) = a[axis-1] - 2*a + a[axis+1]
let slope = u[x+1] - v
let idle = diff(u, x, 2, 8) + diff(u, y, 2, 4)
stencil step {
  let n = d2(u, x) + slope[y-1]
  v += n
  for q in 0..3 { f[q] = q }
}
run { step(); print "😀😀 {n}" }
"""


@pytest_lsp.fixture(config=pytest_lsp.ClientServerConfig(server_command=[str(BINARY), "lsp"]))
async def client(lsp_client: pytest_lsp.LanguageClient, request):
    settings = types.InitializeParams(
        capabilities=pytest_lsp.client_capabilities("visual-studio-code"),
        initialization_options=getattr(request, "param", None),
    )
    await lsp_client.initialize_session(settings)
    yield
    await lsp_client.shutdown_session()


def place(text, marked):
    """The position of the `|` in a piece of the text."""
    before = text[: text.index(marked.replace("|", "")) + marked.index("|")]
    column = len(before.rpartition("\n")[2].encode("utf-16-le")) // 2
    return types.Position(before.count("\n"), column)


class Buffer:
    """A document that the editor has open, and has not saved."""

    def __init__(self, client, uri, text):
        self.client, self.uri, self.text, self.version = client, uri, text, 1
        self.id = types.TextDocumentIdentifier(uri)
        item = types.TextDocumentItem(uri, "stn", self.version, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def edit(self, text):
        self.text, self.version = text, self.version + 1
        document = types.VersionedTextDocumentIdentifier(version=self.version, uri=self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    async def errors(self, uri=None):
        # The server sends its diagnostics before it answers a request.
        await self.format()
        return list(self.client.diagnostics[uri or self.uri])

    async def format(self):
        params = types.DocumentFormattingParams(self.id, types.FormattingOptions(4, True))
        return await asyncio.wait_for(self.client.text_document_formatting_async(params), 120)

    async def hover(self, marked):
        params = types.HoverParams(self.id, place(self.text, marked))
        answer = await self.client.text_document_hover_async(params)
        return answer and [line.strip() for line in answer.contents.value.splitlines() if line]

    async def definition(self, marked):
        params = types.DefinitionParams(self.id, place(self.text, marked))
        answer = await self.client.text_document_definition_async(params)
        return answer and (answer.uri, answer.range.start)


async def test_diagnostics_follow_the_typing_in_utf16_columns(client, tmp_path):
    buffer = Buffer(client, (tmp_path / "main.stn").as_uri(), PROGRAM)
    assert await buffer.errors() == []
    buffer.edit(PROGRAM.replace("{n}", "{slop}").replace("\n", "\r\n"))
    [error] = await buffer.errors()
    assert error.message == "unknown name `slop`\nhelp: did you mean `slope`?"
    assert error.range == types.Range(place(buffer.text, "{|slop}"), place(buffer.text, "{slop|}"))
    buffer.edit(PROGRAM + "param n = 2")
    [error] = await buffer.errors()
    assert error.related_information[0].location.range.start == place(PROGRAM, "param |n")
    for length in range(0, len(PROGRAM), 7):
        buffer.edit(PROGRAM[:length])
        await buffer.hover("|")
    buffer.edit(PROGRAM)
    assert await buffer.errors() == []


async def test_a_warning_is_shown_as_one(client):
    buffer = Buffer(client, "untitled:one", "run {\n  let a = 8\n  // pi\n}")
    [warning] = await buffer.errors()
    assert (warning.severity, warning.range.start.line) == (types.DiagnosticSeverity.Warning, 2)


async def test_a_buffer_needs_no_file_and_a_library_no_run_block(client):
    buffer = Buffer(client, "untitled:Untitled-1", "const a = 1 +")
    assert len(await buffer.errors()) == 1
    buffer.edit("const a = 1 + 2")
    assert await buffer.errors() == []
    assert await buffer.hover("const |a") == ["const a: integer = 3"]


@pytest.mark.parametrize("client", [{"ranks": 4}], indirect=True)
async def test_the_rank_count_is_a_setting(client):
    buffer = Buffer(client, "untitled:1", "const r = ranks\ngrid g [x: 8] split(x: 4)\nrun {}")
    assert await buffer.errors() == []
    assert await buffer.hover("const |r") == ["const r: integer = 4"]


async def test_an_import_is_its_open_buffer_or_else_its_file(client, tmp_path):
    folder = tmp_path / "ρ 100%"
    (folder / "parts").mkdir(parents=True)
    saved = "const m = 2*n + missing\n"
    (folder / "size.stn").write_text("\ufeff" + saved)
    uri = (folder / "size.stn").as_uri()
    text = 'import "parts/../size.stn"\nparam n = 3\nrun { assert m > 0 }'
    main = Buffer(client, (folder / "main.stn").as_uri(), text)
    [error] = await main.errors(uri)
    assert error.range.start == place(saved, "|missing")
    [echo] = await main.errors()
    assert "size.stn`: unknown name `missing`" in echo.message
    assert await main.definition("assert |m") == (uri, place(saved, "const |m"))
    assert await main.definition("pa|rts") == (uri, types.Position(0, 0))

    library = Buffer(client, uri, "const m = 2*n\n")
    assert await main.errors() == await library.errors() == []
    assert await main.hover("assert |m") == ["const m: integer = 6"]
    assert await library.definition("2*|n") == (main.uri, place(text, "param |n"))

    library.close()
    assert len(await main.errors(uri)) == 1
    main.edit(text.replace("size", "gone"))
    assert await main.errors(uri) == []
    [error] = await main.errors()
    assert error.message.startswith("cannot import")
    main.close()
    assert await main.errors() == []


HOVERS = {
    "😀 {|n}": ["param n: integer = 8", "cells across"],
    "const |w": ["const w: [2 x real] = [0.125, 2.5]"],
    "on |g": ["grid g [x: 8, y: 16] periodic(x, y)"],
    "u[x+1] - |v": ["field v: f32 on g [x: 8, y: 16] periodic(x, y)", "Pressure."],
    "|f[q]": ["field f: f64[3] on g [x: 8, y: 16] periodic(x, y)"],
    "slope|[y": ["let slope: per-cell f32", "reads u[x+1]", "reads v"],
    "let |idle": ["let idle: per-cell f32", "reads 13 cells in u[x-4 to x+4, y-2 to y+2]"],
    "|d2(u": ["fn d2(a, axis): per-cell f32", "reads u[x-1], u, u[x+1]"],
    "v += |n": ["n: per-cell f32", "reads u[x-1], u, u[x+1, y-1], u[x+1]", "reads v[y-1]"],
    "] = |q": ["q: integer = 0 | 1 | 2"],
    "|step()": [
        "stencil step()",
        "writes v, f",
        "reads u[x-1], u, u[x+1, y-1], u[x+1]",
        "reads v[y-1], v",
    ],
    "# Wa|ves": None,
    "|diff(": None,
}


async def test_hover_gives_types_values_and_footprints(client):
    buffer = Buffer(client, "untitled:1", PROGRAM)
    assert {marked: await buffer.hover(marked) for marked in HOVERS} == HOVERS
    buffer.edit(PROGRAM.replace("run { ", "run { oops(); "))
    assert await buffer.hover("|step()") == HOVERS["|step()"], "despite an error before the call"


async def test_definitions_follow_the_scopes(client):
    buffer = Buffer(client, "untitled:1", PROGRAM + "fn unused(w) = [w for w in w]")
    for use, definition in {
        "😀 {|n}": "param |n",
        "2*|n]": "param |n",
        "v += |n": "let |n",
        "a[|axis-1]": "(a, |axis)",
        "periodic(x, |y)": "|y: 2*n",
        "f[|q]": "for |q",
        "step|()": "stencil |step",
        "[|w for": "for |w in",
        "in |w]": "unused(|w)",
    }.items():
        assert await buffer.definition(use) == (buffer.uri, place(buffer.text, definition)), use


LEVELS = """var t = 0.5
for l in 0..2 {
  grid level [x: 8 // 2**l]
  field u: f64 on level boundary(constant(t))
}
proc top(k) { return max(u[k]) }
run { u[1] = u[0][x ~ 2*x + t]; for i in 4..0 by -2 { t += top(1); t += i } }
"""


async def test_levels_places_and_variables_are_understood(client):
    buffer = Buffer(client, "untitled:1", LEVELS)
    assert await buffer.errors() == []
    for use, definition in {
        "2**|l": "for |l",
        "max(|u": "field |u",
        "constant(|t": "var |t",
        "2*x + |t": "var |t",
        "u[|k]": "top(|k)",
        "+= |i": "for |i",
    }.items():
        assert await buffer.definition(use) == (buffer.uri, place(LEVELS, definition)), use
    assert await buffer.hover("constant(|t") == ["var t: real"]
    assert await buffer.hover("= |u[0]") == [
        "field u[0]: f64 on level[0] [x: 8]",
        "field u[1]: f64 on level[1] [x: 4]",
    ]


async def test_formatting_replaces_the_text_unless_it_is_broken(client):
    buffer = Buffer(client, "untitled:1", 'run{\nprint"😀"}')
    [edit] = await buffer.format()
    assert edit.range == types.Range(types.Position(0, 0), types.Position(1, 10))
    assert edit.new_text == 'run {\n  print "😀" }\n'
    buffer.edit(edit.new_text)
    assert list(await buffer.format()) == []
    buffer.edit("run {")
    assert await buffer.format() is None


async def test_odd_requests_get_an_answer(client):
    buffer = Buffer(client, "untitled:1", PROGRAM)
    beyond = types.Position(99, 99)
    for document in [buffer.id, types.TextDocumentIdentifier("untitled:never-opened")]:
        assert await client.text_document_hover_async(types.HoverParams(document, beyond)) is None
    with pytest.raises(JsonRpcMethodNotFound):
        await client.text_document_completion_async(types.CompletionParams(buffer.id, beyond))


async def test_the_server_ends_when_the_editor_is_gone():
    server = await asyncio.create_subprocess_exec(
        BINARY, "lsp", "--stdio", stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    _, errors = await asyncio.wait_for(server.communicate(), 120)
    assert server.returncode == 1
    assert errors.startswith(b"error: the language server has stopped")


async def test_edits_that_pile_up_are_not_checked_one_by_one(client):
    slow = "const a = [i*i for i in 0..100000]\nrun {{ assert a[{}] < missing }}"
    published = []

    class Recorder(dict):
        def __setitem__(self, uri, diagnostics):
            published.append(uri)
            super().__setitem__(uri, diagnostics)

    client.diagnostics = Recorder()
    buffer = Buffer(client, "untitled:1", slow.format(0))
    for index in range(60):
        buffer.edit(slow.format(index))
    buffer.edit("run { oops() }")
    [error] = await buffer.errors()
    assert "oops" in error.message
    assert 1 <= len(published) < 15


async def test_an_import_that_is_no_regular_file_is_refused(client, tmp_path):
    os.mkfifo(tmp_path / "pipe.stn")
    for name in ["pipe.stn", "/dev/stdin"]:
        buffer = Buffer(client, (tmp_path / "main.stn").as_uri(), f'import "{name}"\nrun {{}}')
        [error] = await buffer.errors()
        assert "is not a regular file" in error.message
