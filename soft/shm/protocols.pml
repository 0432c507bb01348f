/* The segment's protocols, for Spin: spin -DCOMPLETION -run protocols.pml, and so with -DSHARED and -DKEYS.
 * Each STEP is one access to shared memory, and before any of them its process may be stopped for ever, or killed.
 * Memory is sequentially consistent here; the code's comments say which accesses pair up to make it so. */

mtype = { running, stopped, killed, finished };
mtype fate[2] = running;

#define STEP(access) if :: d_step { access } :: fate[me] = stopped; goto gone :: fate[me] = killed; goto gone fi
#define LEAVE fate[me] = finished; gone: skip

#ifdef COMPLETION
/* Two initiators complete a receive each into one CQ, whose owner polls, arms and sleeps. */
bit done[2], taken[2], watched[2], rung[2], summary;
byte arming, events;  /* the last bit of `arming` says that it is armed, and those above count */

active [2] proctype initiator() {
  bit me = _pid, was;
  byte seen;
  STEP(done[me] = 1);                                        /* next_receive::finish */
  STEP(was = watched[me]);                                   /* responder::ring */
  if
  :: !was -> STEP(rung[me] = 1); STEP(summary = 1)           /* ready_set::add */
  :: else
  fi;
  STEP(seen = arming);                                       /* peer::wake */
  if
  :: seen & 1 -> STEP(events++); STEP(arming = (arming == seen -> seen - 1 : arming))
  :: else
  fi;
  LEAVE
}

inline look_at(lane) {
  if :: done[lane] -> taken[lane] = 1 :: else fi
}

inline collect(lane) {                                       /* completion_queue::collect */
  d_step { is_rung = has_news && rung[lane]; rung[lane] = rung[lane] && !is_rung };
  if
  :: is_rung || watched[lane] -> look_at(lane)
  :: watched[lane] -> watched[lane] = 0; look_at(lane)       /* unwatch */
  :: else
  fi
}

active proctype owner() {
  bit has_news, is_rung;
  watched[0] = 1;
  do
  :: arming = (arming | 1) + 2;                              /* completion_queue::arm */
     d_step { has_news = summary; summary = 0 };
     collect(0); collect(1);
end: if
     :: events > 0 -> events--
     :: fate[0] == killed && done[0] && !taken[0] -> look_at(0)  /* work_queues::evict */
     :: fate[1] == killed && done[1] && !taken[1] -> look_at(1)
     fi
  od
}

/* When all is quiet, only a stopped initiator's own completion may be waiting. */
#define IS_SERVED(lane) (taken[lane] == done[lane] || fate[lane] == stopped)
active proctype judge() { timeout; assert(IS_SERVED(0) && IS_SERVED(1)) }
#endif

#ifdef SHARED
/* Two initiators take the two receives of an SRQ. */
#define UNCLAIMED 2
byte claim[2] = UNCLAIMED, taken, completions[2];
bit is_stacked[2];

active [2] proctype initiator() {
  bit me = _pid, is_mine;
  byte ticket;
  do
  :: !is_mine ->
     STEP(ticket = taken);                                   /* next_receive::find_shared */
     assert(ticket < 2);                                     /* The other has taken one at most. */
     STEP(is_mine = claim[ticket] == UNCLAIMED; claim[ticket] = (is_mine -> me : claim[ticket]));  /* claim */
     STEP(taken = (taken == ticket -> ticket + 1 : taken))   /* move_on */
  :: else -> break
  od;
  STEP(is_stacked[ticket] = 1; completions[ticket]++);       /* finish */
  LEAVE
}

#define IS_ORPHAN(slot) (claim[slot] != UNCLAIMED && fate[claim[slot] % 2] == killed && !is_stacked[slot])
active proctype owner() {                                    /* receive_queue::recover, and then flush */
end: do
  :: IS_ORPHAN(0) -> is_stacked[0] = 1; completions[0]++
  :: IS_ORPHAN(1) -> is_stacked[1] = 1; completions[1]++
  od
}

#define IS_SERVED(slot) (completions[slot] == (claim[slot] != UNCLAIMED) || \
                         completions[slot] == 0 && fate[claim[slot] % 2] == stopped)
active proctype judge() { timeout; assert(IS_SERVED(0) && IS_SERVED(1) && fate[0] != running && fate[1] != running) }
#endif

#ifdef KEYS
/* The owner withdraws a key, or fails a QP and flushes its receive, while one peer writes and another reads. */
bit is_valid = 1, hazard, is_reused;
byte completions;

active proctype writer() {
  bit me = 0, stands;
  STEP(hazard = 1);                                          /* hazard::name */
  STEP(stands = is_valid);                                   /* piece::stands, validated::holds */
  if
  :: stands -> STEP(assert(!is_reused)); STEP(completions++)
  :: else
  fi;
  STEP(hazard = 0);
  LEAVE
}

active proctype reader() {
  bit me = 1, stands, is_stale;
  STEP(stands = is_valid);
  STEP(is_stale = is_reused);                                /* responder::copy */
  STEP(stands = stands && is_valid);
  assert(!(stands && is_stale));
  LEAVE
}

active proctype owner() {
  is_valid = 0;                                              /* key_table::withdraw, queue_pair::fail */
end: do
  :: !hazard -> break
  :: hazard && fate[0] == killed -> hazard = 0               /* work_queues::evict */
  od;
  if :: completions == 0 -> completions++ :: else fi;        /* receive_queue::flush */
  is_reused = 1
}

/* Only a writer that was stopped with its hazard holds up the owner. */
active proctype judge() { timeout; assert(is_reused && completions == 1 || fate[0] == stopped && hazard) }
#endif
