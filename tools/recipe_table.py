"""Write docs/catalog.md from the catalog. A test fails while the page is out of date."""

from pathlib import Path

from refquant.recipes.listing import block_words, changes_from, nearest_plain, scale_words, select, source_of

PAGE = Path(__file__).resolve().parent.parent / "docs" / "catalog.md"
EVIDENCE = {"": "specified", "run": "recorded", "source": "read", "docs": "second hand"}
INTRODUCTION = """\
# The recipes

`tools/recipe_table.py` writes this page. [Recipes](recipes.md) explains the fields.
`refquant recipes NAME` prints a recipe in full, with the ways in which its library departs from it.

| Evidence | Meaning |
| --- | --- |
| specified | [the specification](../spec/3-block-scaling.md) defines it |
| recorded | it gives the bits that the library gave on a CPU |
| read | it follows the library's source, which was not run |
| second hand | it follows others' account of a text that we have not seen |

| Library | Recipe | Element | Block | Scale | What is particular to it | Fields changed | Evidence |
| --- | --- | --- | --- | --- | --- | --- | --- |
"""


def row(recipe):
    plain = nearest_plain(recipe)
    changes = f"`{plain.name}`: {', '.join(changes_from(plain, recipe)) or 'none'}" if recipe.library else ""
    shape = recipe.element.name, block_words(recipe), scale_words(recipe)
    cells = (
        source_of(recipe),
        f"`{recipe.name}`",
        *shape,
        recipe.description,
        changes,
        EVIDENCE[recipe.evidence],
    )
    return f"| {' | '.join(cells)} |\n"


def page():
    return INTRODUCTION + "".join(map(row, select()))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
