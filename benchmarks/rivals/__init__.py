"""One adapter a tool. A task takes the frame and the workload's spec, and returns one of:

- the weights;
- a list of replicate weights;
- for `domains`, the totals, their standard errors, the means and theirs, each in the order of the domains.
"""
