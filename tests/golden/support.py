"""A golden set as a testbench meets it: hex files in, dumps out."""

import json


class Bench:
    """`vectors` holds each vector's lanes by field, read with none of our code."""

    def __init__(self, refquant, folder, *options):
        done = refquant("vectors", *options, "--out", folder)
        assert done.status == 0, done.err
        self.refquant, self.folder = refquant, folder
        self.manifest = json.loads((folder / "manifest.json").read_text())
        self.fields = self.manifest["fields"]
        columns = zip(*map(self._lanes, self.fields), strict=True)
        self.vectors = [dict(zip(self.fields, row, strict=True)) for row in columns]

    def _lanes(self, name):
        bits, lanes = self.fields[name]["bits"], self.fields[name]["lanes"]
        words = (int(word, 16) for word in (self.folder / f"{name}.hex").read_text().split())
        return [[word >> i * bits & 2**bits - 1 for i in range(lanes)] for word in words]

    def dumps(self, unit, style="x"):
        """The options that name a unit's dumps. It gets a vector, and gives the results that it changes."""
        results, options = [vector | (unit(vector) or {}) for vector in self.vectors], []
        for name, field in self.fields.items():
            if field["role"] != "operand":
                words = (sum(lane << i * field["bits"] for i, lane in enumerate(r[name])) for r in results)
                path = self.folder / f"{name}.dump"
                path.unlink(missing_ok=True)
                path.write_text("".join(f"{word:{style}}\n" for word in words))
                options += [f"--{name}", path]
        return options

    def verify(self, unit, *options, style="x"):
        return self.refquant("verify", self.folder, *self.dumps(unit, style), *options)
