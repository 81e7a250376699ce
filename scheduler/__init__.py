"""Jobs and nodes in, allocation out. Pure: integers only, and no clock, randomness or hash order.

The replica calls an `Engine` with a `Schedule`, the clock and some edits, and gets back a new schedule with the moves
that led to it. `v1` and `v2` are the engines of rules 1 and 2. Everything else serves both.

The words
---------

A node offers *peers*, each of which runs one worker. The nodes together are the *fleet*, in whose arrays each has a
*row*. A *seat* is one peer of one row, as an integer.

A job reaches the scheduler as a *demand*: its tasks' bounds, and what their workers need. Its tasks are divided into
*lanes*, and a lane grows by a *unit*: one worker, or in a colocated job, which has one lane, a worker of each task.
The units that a job can't run without are its *minimum*, which it gets whole or not at all. The rest are *extras*,
unless the task has `min_available` or `per_node`: then they are *desired*, come before all extras, and yield to none.
The units of an array are wanted as extras are, and once placed are kept as desired ones are, until an item ends.
While a rollout changes what a task needs, the slots that it has yet to move are a *former part* (`model/parts.py`).

A lane is *floating* if any peer with the right tags will do. Its units are merely counted, and get their seats last,
and tasks with the same tags share it. A task for which the node matters, as it does with resources, a pin, a zone or
an avoided node, has a *fixed* lane of its own. Each unit of that is booked on a node as it is granted.

Every unit that a job has or could have has an integer *key*, and room goes to the lowest keys. A job scheduler is
nothing but the choice of keys (`draft/job_order.py`). A lane's *want* is the key of its next unit, and its *give* is
that of its last extra. Between queues, the keys come from a *deal* (`v2/deal.py`).

A *draft* is the mutable copy of a schedule on which one call works. To *book* a unit is to count it against the room
in the draft, which can be rolled back. An attempt to book that fails returns a *lack*, which says what was missing. A
*donor* is a worker that may be stopped to end a lack, and donors come in *tiers*, the cheapest first.

One submit
----------

1. `editing` applies `AddJob` to a new draft. The job waits.
2. `v2/waiting.py` picks the waiting jobs that are worth a try, in order, and `v2/minimums.py` asks for each one's.
3. `placing/acquire.py` first books free room. On a lack it takes from the donors and tries again. The first tier is
   other jobs' extras. Only a job that may preempt, or that a loss has stopped, has a second, of whole jobs.
4. If the minimum is booked, the job starts. If not, the draft is rolled back, and `explaining` can tell why.
5. `v2/wants.py` serves the first want through the same `acquire`, from free room or from the last extras, until no
   want can be served. A large lane asks for a *stride* of many units, and others take back what was too much.
6. `placing/seat.py` closes the gap between what is booked and what is seated. Only now does a worker stop or start, so
   what was taken and taken back moves nobody. The draft is committed.

One lost node
-------------

1. `editing` applies `DropNode`. The node's workers are gone, which may leave jobs below their minimum.
2. `v2/minimums.py` repairs those jobs by `acquire`. Their donors are extras, and then the whole jobs that would stop
   before them. A job that can't be repaired is *starved*: it is stopped whole, and waits again.
3. Waiting jobs, wants and seating follow as above. The workers that survived keep their slots and their peers.

With queues, the same steps have a limit in `place`, and the deal. A cluster that has never set up queues has no
`QueueState`, and pays for none of it.
"""
