"""Jobs and nodes in, allocation out. Pure: integers only, and no clock, randomness or hash order.

The replica calls an `Engine` with a `Schedule`, the time and some edits, and gets back a new schedule with the moves
that led to it. `v1` and `v2` are the engines of rules 1 and 2. Everything else serves both. This page defines the
words, and then follows two entries through `v2`.

Nodes and jobs (`model`)
------------------------

A node offers *peers*, each of which runs one worker. The nodes together are the *fleet*, in whose arrays each has a
*row*. A *seat* is one peer of one node, as an integer. A cordoned, draining or absent node is *closed*: it keeps its
workers, and takes no new one. The others are *open*, or *live*.

A job reaches the scheduler as a *demand*: its tasks' bounds, and what their workers need. Its *number* is its place in
the order of submission, and its *rank*, while it runs, its place in the order of starting.

A job's tasks are divided into *lanes*, and a lane grows by a *unit*: one worker, or in a colocated job a worker of each
task. A *need* is what one unit takes from a node. A unit is of one of four kinds:

- The job's *minimum* is the units that it can't run without. It gets them all or none, and is *short* if it loses one.
- *Extras* are those above the minimum. They come and go as shares change.
- *Desired* units take the place of extras in a task with `min_available` or `per_node`. They get room before any extra,
  and never give way to one.
- An array's units run its *items*. They take turns with extras to get room, and keep it until the item ends.

While a rollout changes what a task needs, the slots that it has yet to move are a *former part* (`model/parts.py`).

A lane is *floating* if any peer with the right tags will do. Its units are only counted, and get their seats last, so
a seated one may *step aside* to another node. Tasks with the same tags share such a lane, unless they are sharded. A
task for which the node matters, as it does with resources, a pin or a zone, has a *fixed* lane of its own. Each unit of
that is booked on a *spot*, a node and some of its GPUs, as it is granted.

The order (`draft/keys.py`)
---------------------------

Every extra that a job has or could have has an integer *key*, and room goes to the lowest keys. A job scheduler is
nothing but the choice of keys. A lane's *want* is the key of its next unit, and its *give* is that of its last extra.
A tie favours the *survivors*, the workers that are seated already.

Queues form a tree, and jobs run in its *leaves*. A leaf's *load* is its weighted part of the cluster. Between leaves,
the keys are loads, which come from a *deal* (`v2/deal.py`). A cluster that uses no queues, reservations, preemption or
`hold_after` has no `QueueState`, and pays for none of this.

Getting room (`draft`, `placing`, `admitting`)
----------------------------------------------

A *draft* is the mutable copy of a schedule on which one call works. An *ask* is a lane and a number of units, and the
job that makes it is the *asker*. To *book* units is to count them against the room in the draft, which can be rolled
back. An ask that can't be booked returns a *lack*, which says what was missing. A queue's limit that is in the way is a
`Cap`. An array named `caps` is something else: it has how many units each node has room for.

A *donor* is a worker that may be stopped to end a lack, and donors come in *tiers*, the cheapest first. What is taken
from one is a *loan*, and is given back if it turns out not to be needed. To *strip* a job is to take all its units. It
is then a *victim*, and the asker needs a *ground* for that, such as its queue's guarantee.

A job that has waited too long gets a *hold*, which is kept in `set_aside`. That is either some nodes on which no other
job may start (`SetAside`), or a time by which it will start (`Promise`).

The tables (`draft`)
--------------------

No Python loop may visit every job, so an *index* of int64 tables is kept beside the records. The *running table* has
the lanes of the running jobs, and the *waiting table* has the jobs that wait for room. The code speaks of a *row*
for each lane or job, though the tables are stored field by field: `table[HELD, row]`. The fields that queues add are
*traits*.

One submit
----------

1. `editing` applies `AddJob` to a new draft. The job waits. The *cycle*, the loop in `v2/cycle.py`, does the rest.
2. `v2/waiting.py` picks the waiting jobs that are worth a try, in order, and `v2/minimums.py` asks for each minimum.
3. `placing/acquire.py` first books free room. On a lack it takes from the donors and tries again. The first tier is
   other jobs' extras. Only a job that may preempt, or that a loss has stopped, has a second, of whole jobs.
4. If the minimum is booked, the job starts. If not, the draft is rolled back, and `explaining` can tell why.
5. `v2/desired.py` books the job's desired units, if it has any, through the same `acquire`.
6. `v2/wants.py` serves the first want, from free room or from the last extras, until no want can be served. A large
   lane asks for a *stride* of many units, and others take back what was too much.
7. `placing/seat.py` closes the gap between what is booked and what is seated. Only now does a worker start or an extra
   stop, so what was taken and taken back moves nobody. The draft is committed.

One lost node
-------------

1. `editing` applies `DropNode`. The node's workers are gone, which may leave jobs short.
2. `v2/minimums.py` *repairs* those jobs by `acquire`. Their donors are extras, then the whole jobs that would stop
   before them, and last their own desired units. A job that can't be repaired is *starved*: it is stopped whole, and
   waits again.
3. Desired units, waiting jobs, wants and seating follow as above. The workers that survived keep their slots.
"""
