"""Why a job waits, or has no more workers than it does.

A reason is worked out when it is asked for, by trying the job on a draft that is thrown away. So it is never stale,
costs the reducer nothing, and its wording is no part of the rules.
"""
