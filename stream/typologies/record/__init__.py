"""The optional columns of planted payments, learned from the history that they are planted in.

Nothing here knows what a field means. Every value is copied from a real row, its *donor*, or is a
fresh name. Donors are chosen so that only its fraud tells a planted row from a real one.
"""
