"""Requirements that setup.py builds from constants are read without running it, and all others say why not."""

import sys
import types

import pytest

from helpers.projects import write
from kernelkiln.project import requirements

IMPORTS = "import os, setuptools\nfrom setuptools import setup\n"


def read(folder, code, extras=(), **files):
    return requirements.read(write(folder, {"setup.py": IMPORTS + code, **files}), extras)


def given_to_setup(code, monkeypatch):
    given = {}
    monkeypatch.setitem(sys.modules, "setuptools", types.SimpleNamespace(setup=given.update))
    exec(IMPORTS + code, {"__name__": "__main__"})
    return given


@pytest.mark.parametrize(
    "code",
    [
        "more = {'ext_modules': [os.name]} if os.getenv('X') else {}\nsetup(install_requires=['a', 'b'], **more)",
        "more = {}\nif os.name:\n    more['cmdclass'] = {'build_ext': os}\nsetup(install_requires=['a'], **more)",
        "if os.getenv('X'):\n    kw = dict(zip_safe=0)\nelse:\n    kw = {}\nsetup(install_requires=['a'], **kw)",
        "kw = dict(a=os.name, install_requires=['a'])\nkw.update({'url': os.sep}, setup_requires=['b'])\nsetup(**kw)",
        "kw = {'cmdclass': {'build_ext': os.name}} if os.name else {}\nsetup(install_requires=['a'], **kw)",
        "R = ['a']\nabout = {}\nexec('R = []', about)\nsetup(install_requires=R + [])",
        "setup(install_requires=['a'] + [], extras_require={'x': os.getcwd(), 'y:os_name==\"nt\"': ['b']})",
        "R = ['a']\nkw = {'install_requires': []}\nkw['install_requires'] = R\nsetup(**kw)",
        "R = ['a']\nR += ['b']\nR.append('c')\nR.extend(('d',))\nprint(R)\nsetup(install_requires=R)",
        "V = '2.1'\nR = [f'a>={V}', 'b==' + V]\nsetup(install_requires=[*R, 'c'] + ['d'], setup_requires=R)",
        "R: list = ['a']\nsetup(install_requires=R, extras_require={'all': R, 'test': R + ['pytest']})",
        "def main():\n    R = ['a']\n    R += ['b']\n    setuptools.setup(install_requires=R)\nmain()",
    ],
)
def test_constants_give_what_running_setup_py_gives(tmp_path, monkeypatch, code):
    found, given = read(tmp_path, code).evaluated, given_to_setup(code, monkeypatch)
    assert found.run == tuple(sorted(given["install_requires"]))
    assert found.build == tuple(sorted(given.get("setup_requires", ())))


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("setup(install_requires=[f'a=={os.name}'])", "setup.py:3: `os.name` is not a constant"),
        ("setup(install_requires=['a'], **options())", "setup.py:3: `options()` is not a constant"),
        ("R = ['a']\nif os.name:\n    R = []\nsetup(install_requires=R)", "setup.py:5: `R` is set in more than one"),
        ("R = ['a']\nif os.name:\n    R += ['b']\nsetup(install_requires=R)", "setup.py:5: `R` may be changed"),
        ("R = ['a']\nfor _ in x:\n    R.append('b')\nsetup(install_requires=R)", "setup.py:5: `R` may be changed"),
        ("R = ['a']\ndef f():\n    R.append('b')\nsetup(install_requires=R)", "setup.py:5: `R` may be changed"),
        ("R = ['a']\nR.remove('a')\nsetup(install_requires=R)", "setup.py:4: `R` may be changed"),
        ("R = ['a']\nR[0] = 'b'\nsetup(install_requires=R)", "setup.py:4: `R` may be changed"),
        ("R = ['a']\nadd_more(R)\nsetup(install_requires=R)", "setup.py:4: `R` may be changed"),
        ("R = ['a']\nS = R\nS += ['b']\nsetup(install_requires=R)", "setup.py:4: `R` may be changed"),
        ("R = ['a']\nD = {'x': R}\nD['x'].append('b')\nsetup(install_requires=R)", "setup.py:4: `R` may be changed"),
        ("R = ['a']\nD = {'x': R}\nD['x'] += ['b']\nsetup(install_requires=R)", "setup.py:4: `R` may be changed"),
        ("R = ['a']\nS = R + []\nR += ['b']\nsetup(install_requires=S + [])", "setup.py:5: `R` may be changed"),
        ("R = ['a']\nfrom more import R\nsetup(install_requires=R + [])", "setup.py:4: `R` is not a constant"),
        ("R = ['a']\nfrom more import *\nsetup(install_requires=R + [])", "setup.py:4: code that kiln cannot see"),
        ("R = ['a']\nexec(text)\nsetup(install_requires=R + [])", "setup.py:4: code that kiln cannot see"),
        ("R = R + ['a']\nsetup(install_requires=R)", "defines a name by itself"),
        ("kw = {}\nif os.name:\n    kw['setup_requires'] = ['a']\nsetup(**kw)", "`setup_requires` depends on a"),
        ("kw = {'install_requires': ['a']} if os.name else {}\nsetup(**kw)", "`install_requires` depends on a"),
        ("kw = {'install_requires': ['a']}\nkw['install_requires'].append('b')\nsetup(**kw)", "`kw` may be changed"),
        ("kw = {}\nkw[os.name] = ['a']\nsetup(**kw)", "setup.py:4: `os.name` is not a constant"),
        ("kw = {'pbr': True}\nsetup(**kw)", "setup.py:4: setup() leaves them to other code"),
        ("from tools import setup\nsetup(install_requires=['a'] + [])", "no calls of setuptools' setup()"),
        ("setup(extras_require={':python_version>\"3\"': ['a']})", "names an extra after a marker"),
        ("setup(install_requires=[] + ['a b'])", "is not a requirement"),
    ],
)
def test_what_is_not_certain_is_left_to_the_back_end_with_the_reason(tmp_path, code, why):
    declared = read(tmp_path, code)
    assert (bool(declared.computed), declared.evaluated) == (True, None)
    assert why in declared.why_not_evaluated


SETUP = "setuptools.setup(install_requires=R + []%s)"


@pytest.mark.parametrize(
    ("code", "why"),
    [
        (f"if os.name:\n    {SETUP % ''}\nelse:\n    from skbuild import setup\n    setup()", "another setup()"),
        (f"{SETUP % ''} if os.name else skbuild.setup()", "another setup()"),
        (f"from skbuild import setup as other\n{SETUP % ''} if os.name else other()", "another setup()"),
        (f"other = setup\n{SETUP % ''} if os.name else other()", "another setup()"),
        (f"setuptools.setup = other\n{SETUP % ''}", "another setup()"),
        (f"import skbuild as setuptools\n{SETUP % ''}", "another setup()"),
        (f"{SETUP % ''} if os.name else other(install_requires=['b'])", "another setup()"),
        ("from skbuild import *\nsetup(install_requires=['a'] + [])", "another setup()"),
        ("from helper import ex\n" + SETUP % ", extras_require=ex()", "`ex()` is not a constant"),
        (SETUP % ", extras_require={':' + 'os_name==\"posix\"': ['b']}", "names an extra after a marker"),
        (SETUP % ", extras_require={'': ['b']}", "names an extra after a marker"),
        (SETUP % ", cmdclass={'egg_info': E}", "own `egg_info` command"),
        (SETUP % ", cmdclass=commands()", "`commands()` is not a constant"),
        ("C = {}\nif os.name:\n    C['dist_info'] = D\n" + SETUP % ", cmdclass=C", "own `dist_info` command"),
        (SETUP % ", **({'cmdclass': {'egg_info': E}} if os.name else {'cmdclass': {}})", "own `egg_info` command"),
        (
            "kw = {'cmdclass': {'egg_info': E}}\nif os.name:\n    kw['cmdclass'] = {}\n" + SETUP % ", **kw",
            "own `egg_info` command",
        ),
        (f"def run(self):\n    self.distribution.install_requires += ['b']\n{SETUP % ''}", "`.install_requires`"),
        (f"def run(dist):\n    setattr(dist, 'extras_require', more)\n{SETUP % ''}", "`.extras_require`"),
        (f"exec(text, None)\n{SETUP % ''}", "may set `R`"),
        (f"exec(text, None, None)\n{SETUP % ''}", "may set `R`"),
        (f"names = None\nexec(text, names)\n{SETUP % ''}", "may set `R`"),
        (f"exec(text, module.__dict__)\n{SETUP % ''}", "may set `R`"),
        (f"run = exec\nrun(text)\n{SETUP % ''}", "may set `R`"),
    ],
)
def test_code_that_can_change_constant_requirements_is_left_to_the_back_end(tmp_path, code, why):
    declared = read(tmp_path, f"R = ['a']\n{code}")
    assert (bool(declared.computed), declared.evaluated) == (True, None)
    assert why in declared.why_not_evaluated


@pytest.mark.parametrize(
    "files",
    [
        {"setup.cfg": "[options]\ncmdclass =\n  egg_info = tools.E\n"},
        {"pyproject.toml": "[tool.setuptools.cmdclass]\negg_info = 'tools.E'\n"},
    ],
)
@pytest.mark.parametrize("listed", ["['a']", "['a'] + []"])
def test_a_metadata_command_outside_setup_py_counts_too(tmp_path, files, listed):
    assert "own `egg_info` command" in read(tmp_path, f"setup(install_requires={listed})", **files).why_not_evaluated


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("R = S = ['a']\nS.append('b')\nsetup(install_requires=R)", "setup.py:3: `R` is not a constant"),
        ("R = S = ['a']\nS += ['b']\nsetup(setup_requires=R)", "setup.py:3: `R` is not a constant"),
        ("R = ['a']\nfrom more import R\nsetup(install_requires=R)", "setup.py:4: `R` is not a constant"),
        ("R = ['a']\ndef main(R):\n    setup(install_requires=R)", "setup.py:4: `R` is not a constant"),
        ("R = ['a']\nfrom more import *\nsetup(install_requires=R)", "setup.py:4: code that kiln cannot see"),
        ("R = ['a']\nexec(text)\nsetup(install_requires=R)", "setup.py:4: code that kiln cannot see"),
        ("R = ['a']\nglobals()['R'].append('b')\nsetup(install_requires=R)", "setup.py:4: code that kiln cannot see"),
        ("def add(dist):\n    dist.install_requires += ['b']\nsetup(install_requires=['a'])", "`.install_requires`"),
        ("def add(dist):\n    dist.install_requires = ['b']\nsetup()", "`.install_requires`"),
        ("setup(install_requires=['a'], cmdclass={'egg_info': E})", "own `egg_info` command"),
        ("setup(install_requires=['a'], cmdclass=dict(egg_info=E))", "own `egg_info` command"),
        ("C = commands()\nC['dist_info'] = D\nsetup(install_requires=['a'], cmdclass=C)", "own `dist_info` command"),
    ],
)
def test_a_literal_that_other_code_can_change_is_left_to_the_back_end(tmp_path, code, why):
    declared = read(tmp_path, code)
    assert (declared.is_literal, declared.evaluated) == (False, None)
    assert why in declared.why_not_evaluated
    # A hash would make the lock that this project already has stale.
    assert declared.computed is None


def test_literal_extras_that_other_code_can_change_count_only_if_they_are_asked_for(tmp_path):
    code = "T = U = ['a']\nU.append('b')\nsetup(extras_require={'test': T})"
    assert read(tmp_path, code).is_literal
    assert not read(tmp_path, code, ["test"]).is_literal


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("R = ['a']\nsetup(install_requires=R, cmdclass=versioneer.get_cmdclass(), distclass=Binary)", {}),
        ("exec(text)\nsetup(install_requires=['a'], version=__version__)", {}),
        ("setup(cmdclass={'egg_info': E})", {"pyproject.toml": "[project]\nname = 'p'\ndependencies = ['a']"}),
    ],
)
def test_a_literal_with_no_sign_of_change_needs_no_image(tmp_path, code, files):
    declared = read(tmp_path, code, **files)
    assert (declared.is_literal, declared.run) == (True, ("a",))


def test_another_back_end_is_named(tmp_path):
    table = "[build-system]\nbuild-backend = 'hatchling.build'\n[project]\nname = 'a'\ndynamic = ['dependencies']"
    declared = requirements.read(write(tmp_path, {"pyproject.toml": table}))
    assert declared.why_not_evaluated == "pyproject.toml leaves them to the back end hatchling.build"


def test_extras_are_worked_out_with_those_that_they_include(tmp_path):
    code = "N = 'my_' + 'ops'\nT = ['a']\nE = {'t': T, 'dev': T + ['my-ops[b]']}\nE['b'] = 'b # why\\nc'\n"
    code += "setup(name=N, install_requires=['run'], extras_require=E)"
    assert read(tmp_path, code, ["dev"]).evaluated.run == ("a", "b", "c", "run")


def test_setup_cfg_counts_only_where_setup_py_gives_nothing(tmp_path):
    config = {"setup.cfg": "[options]\ninstall_requires = other\nsetup_requires = ninja\n"}
    found = read(tmp_path, "setup(install_requires=['a'])", **config).evaluated
    assert (found.run, found.build) == (("a",), ("ninja",))
