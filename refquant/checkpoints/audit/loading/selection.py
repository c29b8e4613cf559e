"""Which of a configuration's groups a module falls in, by each tool's rules for names."""

import fnmatch
import re
from collections.abc import Collection

from ....errors import InvalidValueError, show
from .configs import Claims, Group
from .patterns import match_patterns

_PLAIN = re.compile(r"[\w.]+")
# transformers ends a name to leave out only at a dot.
_BOUNDARY = r"(?:(?<=\.)|(?=\.|$))"


def _aliases(module: str) -> list[str]:
    """Its name in the file, and those that it may have in a loaded model, where prefixes differ."""
    bare = re.sub(r"^((model|language_model)\.)+", "", module)
    prefixes = ("", "model.", "model.language_model.", "language_model.model.", "language_model.")
    return list(dict.fromkeys([module, *(prefix + bare for prefix in prefixes)]))


def _parents(module: str) -> list[str]:
    """The module, and each that it lies in."""
    parts = module.split(".")
    return [".".join(parts[:n]) for n in range(len(parts), 0, -1)]


def _outline(module: str) -> tuple[str, ...]:
    """What renaming leaves of a name: its numbers and its last part."""
    return (*(part for part in module.split(".") if part.isdecimal()), module.rpartition(".")[2])


class Selection:
    """A configuration names modules as a loader does, which is not always as the file does."""

    def __init__(self, claims: Claims, modules: Collection[str]) -> None:
        self.claims = claims
        self._groups = {target: group for group in claims.groups for target in group.targets}
        self._ignore, self._endings = set(claims.ignore), tuple(filter(None, claims.ignore))
        self._globs = re.compile("|".join(fnmatch.translate(g) for g in claims.ignore if "*" in g) or "(?!)")
        self._renamed = {_outline(name) for name in self._ignore.difference(modules) if "." in name}
        self._targets = sorted(target for target in self._groups if target.startswith("re:"))
        left_out = [name[3:] for name in claims.ignore if name.startswith("re:")]
        needed = [target[3:] for target in self._targets] + left_out
        if claims.method in ("fp8", "mxfp4"):
            left_out += [f"(?:{name}){_BOUNDARY}" for name in claims.ignore if not _PLAIN.fullmatch(name)]
        names = {alias for module in modules for alias in _aliases(module)}
        matches = match_patterns(list(dict.fromkeys(needed + left_out)), names)
        if broken := [pattern for pattern in needed if matches[pattern] is None]:
            raise InvalidValueError(f"{show(broken[0])} is no regular expression")
        self._matches = {pattern: found or frozenset() for pattern, found in matches.items()}
        self._left_out = frozenset().union(*(self._matches[pattern] for pattern in left_out))

    def ignores(self, module: str) -> bool:
        """Whether it is left out under the name that it has in the file."""
        if module in self._ignore or module in self._left_out:
            return True
        if self.claims.method == "compressed-tensors":
            return False
        if self.claims.method == "modelopt":
            return bool(self._globs.match(module))
        return module.endswith(self._endings) or not self._ignore.isdisjoint(_parents(module))

    def may_ignore(self, module: str) -> bool:
        """Whether some loader leaves it out, under some name."""
        if any(map(self.ignores, _aliases(module))) or _outline(module) in self._renamed:
            return True
        if self.claims.method == "compressed-tensors":
            return False
        return any(name in module for name in self._endings) or bool(self._globs.match(module))

    def named_group(self, module: str) -> Group | None:
        """The group whose target names the module. A name comes before a pattern."""
        for alias in _aliases(module):
            names = _parents(alias) if self.claims.method == "modelopt" else [alias]
            targets = [*names, *(target for target in self._targets if alias in self._matches[target[3:]])]
            if found := next(filter(None, map(self._groups.get, targets)), None):
                return found
        return None

    def class_group(self, kind: str) -> Group | None:
        return self._groups.get(kind)

    def unplaced_groups(self, module: str) -> list[Group]:
        """Groups that may be meant for it: by a class that a file does not show, or as renamed experts."""
        is_expert = "experts" in module.split(".")
        return [
            group
            for group in self.claims.groups
            if any(
                ("experts" in target and is_expert) or (target.isidentifier() and target[0].isupper())
                for target in group.targets
            )
        ]
