"""From a graph on a mesh to a program for each member, ahead of fusion.

| module | does |
| --- | --- |
| `propagation` | chooses each value's own layout, from the inputs forward |
| `partition` | finds the layouts in which each value is wanted, and builds the parts |
| `rules`, `indexed`, `positions`, `scans` | how one op's parts come from parts of its sources |
| `collectives` | the nodes that change a layout |
| `chain`, `overlap` | one order of collectives, as calls that start and await them |
| `compiling`, `running` | schedules each member as any other graph; runs them together |
"""
