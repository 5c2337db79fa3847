"""The TextMate grammar, run by an editor's engine on Oniguruma, and the VS Code manifest."""

import json

import pytest
from babi.highlight import Grammars, highlight_line
from conftest import ROOT

EXTENSION = ROOT / "editors/vscode"
MANIFEST = json.loads((EXTENSION / "package.json").read_text())
[GRAMMAR] = MANIFEST["contributes"]["grammars"]
ENGINE = Grammars(str((EXTENSION / GRAMMAR["path"]).parent)).compiler_for_scope("source.stn")


def coloured(line):
    """The pieces of a line that have a scope, each with the first word of its innermost one."""
    _, regions = highlight_line(ENGINE, ENGINE.root_state, line + "\n", first_line=True)
    pieces = [(line[start:end], scope[-1].split(".")[0]) for start, end, scope in regions]
    return " ".join(f"{kind}<{text}>" for text, kind in pieces if text and kind != "source")


CASES = {
    "param n = 1_000 # a": "storage<param> keyword<=> constant<1_000> comment<# a>",
    "field u: f32 on g boundary(edge)": "storage<field> support<f32> keyword<on> keyword<boundary>",
    "stencil Δ sweep z {": "storage<stencil> entity<Δ> keyword<sweep>",
    "for i in 1..2": "keyword<for> keyword<in> constant<1> keyword<..> constant<2>",
    "d2(.5e-3, 1., x2)": "entity<d2> constant<.5e-3> constant<1.>",
    "run { swap a, b; break }": "storage<run> keyword<swap> keyword<break>",
    "exchange e { add a }": "storage<exchange> entity<e> keyword<add>",
    "save u to path": "keyword<save> keyword<to>",
    "in 9..0 by n": "keyword<in> constant<9> keyword<..> constant<0> keyword<by>",
    "proc p { return u[x ~ by] }": "storage<proc> entity<p> keyword<return> keyword<~>",
    "load = to": "keyword<=>",
    "print[x]; repeat()": "entity<repeat>",
    "grid = field": "keyword<=>",
    'import "{a}"': 'keyword<import> string<"> string<{a}> string<">',
    r'"#\"{{"': r'string<"> string<#> constant<\"> constant<{{> string<">',
    '"{2:.3f}"': 'string<"> meta<{> constant<2> constant<:.3f> meta<}> string<">',
}


@pytest.mark.parametrize("line", CASES)
def test_words_are_coloured_by_their_place(line):
    assert coloured(line) == CASES[line]


def test_no_string_runs_on_past_its_line():
    programs = [path.read_text() for path in (ROOT / "examples").glob("*.stn")]
    assert programs
    for line in "".join([*programs, 'print "open {a\n']).splitlines(keepends=True):
        state, _ = highlight_line(ENGINE, ENGINE.root_state, line, first_line=False)
        assert len(state.entries) == 1, line


def test_the_manifest_fits_its_files():
    [language] = MANIFEST["contributes"]["languages"]
    assert (language["id"], language["extensions"]) == (GRAMMAR["language"], [".stn"])
    assert (
        json.loads((EXTENSION / GRAMMAR["path"]).read_text())["scopeName"] == GRAMMAR["scopeName"]
    )
    configuration = json.loads((EXTENSION / language["configuration"]).read_text())
    assert configuration["comments"] == {"lineComment": "#"}
    script = (EXTENSION / MANIFEST["main"]).read_text()
    for setting in MANIFEST["contributes"]["configuration"]["properties"]:
        assert f'settings.get("{setting.removeprefix("stencilc.")}")' in script
