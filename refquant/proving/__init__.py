"""Proving a user's RTL against the checker, with Yosys and ABC. docs/proof.md says what a proof covers.

`elaboration` has Yosys turn each design into gates, alone, and `netlist` reads them into a `circuit`.
`misreadings` looks in the unit's `syntax` for what Yosys gets wrong. `runs` lays the unit's cycles side by
side and joins them to the checker. `proof` asks `programs` for each verdict.
"""
