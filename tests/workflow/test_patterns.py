import pytest

from runner.errors import InputError
from runner.workflow.patterns import compile_pattern, selects

# Patterns, names that they select, names that they do not.
CASES = [
    ("Octo*", "Octocat", "octocat"),
    ("[CB]at", "Cat Bat", "Rat"),
    ("[1-2]00", "100 200", "300"),
    ("feature/*", "feature/my-branch feature/your-branch", "feature/a/b"),
    ("feature/**", "feature/beta-a/my-branch feature/your-branch feature/mona/the/octocat", "feature"),
    ("*", "main releases README.md server.rb", "a/b"),
    ("**", "all/the/branches every/tag all/the/files.md", ""),
    ("*feature", "mona-feature feature ver-10-feature", "features"),
    ("v2*", "v2 v2.0 v2.9", "v1"),
    ("v[12].[0-9]+.[0-9]+", "v1.10.1 v2.0.0", "v3.0.0 v1..1 v1x1x1"),
    ("releases/** !releases/**-alpha", "releases/10 releases/beta/mona", "releases/10-alpha releases/beta/3-alpha"),
    ("*.jsx?", "page.js page.jsx", "page.jsxx"),
    ("*.js", "app.js index.js", "js/app.js"),
    ("**.js", "index.js js/index.js src/js/app.js", "index.json"),
    ("docs/*", "docs/README.md docs/file.txt", "docs/a/b"),
    ("docs/**", "docs/README.md docs/mona/octocat.txt", "a/docs/b"),
    ("docs/**/*.md", "docs/README.md docs/mona/hello-world.md docs/a/markdown/file.md", "docs/a.txt"),
    ("**/docs/**", "docs/hello.md dir/docs/my-file.txt space/docs/plan/space.doc", "mydocs/a"),
    ("**/README.md", "README.md js/README.md", "NOTREADME.md"),
    ("**/*src/**", "a/src/app.js my-src/code/js/app.js", "srcs/a"),
    ("**/*-post.md", "my-post.md path/their-post.md", "post.md"),
    ("**/migrate-*.sql", "migrate-10909.sql db/migrate-v1.0.sql db/sept/migrate-v1.sql", "migrate-a/b.sql"),
    ("*.md !README.md", "hello.md", "README.md docs/hello.md"),
    ("*.md !README.md README*", "hello.md README.md README.doc", "a.doc"),
    (
        "sub-project/** !sub-project/docs/**",
        "sub-project/index.js sub-project/src/index.js",
        "sub-project/docs/readme.md",
    ),
    (r"c\+\+ a!b \*", "c++ a!b *", "c cc x"),
]


@pytest.mark.parametrize(("patterns", "matches", "others"), CASES)
def test_patterns_follow_github(patterns, matches, others):
    names = matches.split() + others.split()
    assert [name for name in names if selects(patterns.split(), name)] == matches.split()


@pytest.mark.parametrize("pattern", ["+a", "*?", "[a", "[]", "[z-a]", "[a-Z]", "c++"])
def test_a_malformed_pattern_is_explained(pattern):
    with pytest.raises(InputError, match="Write"):
        compile_pattern(pattern)


def test_many_stars_do_not_backtrack():
    assert not selects(["**a" * 40 + "b"], "a" * 200)
