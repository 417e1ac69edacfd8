"""Plans how an object's code can move while it runs, as abi/shuffle.h defines the plan.

`rewrite` runs the steps in this order, and any doubt pins a function:

pieces -> reading -> arrivals -> pins -> units -> tables -> plan

`hooks` is apart from these: it says what any object of an image that shuffles needs.
"""
