"""The programs and sessions in README.md and docs/ do what the pages say.

A `stn` block with a `run` is run. Any other is checked, with what a comment `<!-- stn: ... -->`
right above it adds; `...` there stands for the block. A block that begins with `# NAME.stn` is
saved for the page's `console` blocks, in whose output `...` stands for any text. A page's
`python` blocks run as one script.
"""

import doctest
import re
import subprocess

import pytest
from conftest import BINARY, ENVIRONMENT, ROOT, Workspace

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- stn: ([^\n]*) -->\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def name(page):
    return page.name


def shell(command, folder):
    variables = {
        "PATH": f"{BINARY.parent}:{ENVIRONMENT['PATH']}",
        "XDG_CACHE_HOME": str(folder / "cache"),
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    return subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=ENVIRONMENT | variables,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
        check=False,
    )


def try_program(context, text, folder):
    (folder / "lattice.stn").write_text("")
    (folder / "block.stn").write_text(context.replace("...", f"\n{text}") if context else text)
    done = shell(f"stencilc {'check' if context else 'run --quiet'} block.stn", folder)
    assert done.returncode == 0, done.stdout
    assert "warning" not in done.stdout, done.stdout


def try_session(text, folder):
    assert text.startswith("$ "), text
    for command, shown in COMMAND.findall(text):
        done = shell(command, folder)
        matches = doctest.OutputChecker().check_output(shown, done.stdout, doctest.ELLIPSIS)
        assert matches, f"$ {command}\n{done.stdout}"
        assert (done.returncode != 0) == shown.startswith("error"), f"$ {command}\n{done.stdout}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(stn|console)", page.read_text())], ids=name
)
def test_programs_and_sessions(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = BLOCK.findall(page.read_text())
    assert 2 * len(blocks) == page.read_text().count("```"), "a block is indented or not closed"
    sessions = "".join(text for _, language, text in blocks if language in ("console", "python"))
    for context, language, text in blocks:
        if language == "stn" and (file := re.match(r"# (\S+\.stn)\n", text)):
            assert file[1] in sessions
            (tmp_path / file[1]).write_text(text)
        elif language == "stn":
            try_program(context, text, tmp_path)
        elif language == "console":
            try_session(text, tmp_path)
    if script := "".join(text for _, language, text in blocks if language == "python"):
        if page.name == "README.md":
            (tmp_path / "block.stn").rename(tmp_path / "heat.stn")
        Workspace(tmp_path).python(script)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)"#]*)#?([^)"]*)', prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_command_lines_page_has_every_option(tmp_path):
    page = (ROOT / "docs/command-line.md").read_text()
    for command in ["run", "build", "check", "explain", "fmt"]:
        options = re.findall(r"--[a-z-]+", shell(f"stencilc {command} --help", tmp_path).stdout)
        assert options
        assert [option for option in options if option not in page] == []


@pytest.mark.parametrize(
    ("page", "wanted", "files"),
    [
        ("rust-api", "rust", "cli/examples/*.rs"),
        ("c", "c", "capi/examples/*.c"),
        ("fortran", "fortran", "capi/examples/*.f90"),
    ],
)
def test_a_hosts_code_is_the_examples(page, wanted, files):
    examples = " ".join(path.read_text() for path in ROOT.glob(files)).split()
    blocks = BLOCK.findall((ROOT / f"docs/{page}.md").read_text())
    excerpts = [" ".join(text.split()) for _, language, text in blocks if language == wanted]
    assert excerpts
    assert [excerpt for excerpt in excerpts if excerpt not in " ".join(examples)] == []
