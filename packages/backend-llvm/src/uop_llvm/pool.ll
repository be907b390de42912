; The thread pool, and the loop that replays a batch of launches.
;
; One thread at a time owns the pool. It publishes a job, gives each member a share of neighbouring
; iterations, and works as member 0. A member that has finished its share takes from the others',
; so the owner never waits for a worker that is asleep or descheduled, unless it holds iterations.
;
; pool.py appends @relax, @monotonic_clock and @members, which depend on the machine.

; A task is i1 (ptr closure, i64 begin, i64 end, ptr scratch), and is true if an assertion failed.
; Fields: task, closure, members, iterations in a claim, scratch, bytes of scratch for each member.
%Job = type { ptr, ptr, i64, i64, ptr, i64 }

; Fields: next iteration, end of the share, last job posted, sleeping, padding, mutex, condition.
; The padding keeps the members' counters from sharing a pair of cache lines.
%Member = type { i64, i64, i64, i32, [100 x i8], [16 x i64], [16 x i64] }

@job = internal global %Job zeroinitializer, align 128
@owned = internal global i32 0, align 128
@workers = internal global i64 0
@jobs_posted = internal global i64 0
@open = internal global i32 0, align 128
@inside = internal global i32 0
@failed = internal global i8 0

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)

define internal i64 @nanoseconds() nounwind {
  %time = alloca { i64, i64 }
  %clock = load i32, ptr @monotonic_clock
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

; One turn of a spinning loop. Every 128th yields, in case the awaited thread needs this core.
define internal i1 @spin(i64 %turn) nounwind {
  call void @relax()
  %phase = and i64 %turn, 127
  %yields = icmp eq i64 %phase, 127
  br i1 %yields, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret i1 %yields
}

; Run iterations of the job until none is left: the member's own first, then each neighbour's.
define internal void @work(i64 %self) nounwind {
entry:
  %task = load ptr, ptr @job
  %closure = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  %count = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  %claim = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  %base = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 4)
  %stride = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 5)
  %offset = mul i64 %self, %stride
  %scratch = getelementptr i8, ptr %base, i64 %offset
  %is_member = icmp ult i64 %self, %count
  br i1 %is_member, label %visit, label %done
visit:
  %share = phi i64 [ %self, %entry ], [ %neighbour, %move_on ]
  %next.at = getelementptr %Member, ptr @members, i64 %share, i32 0
  %end.at = getelementptr %Member, ptr @members, i64 %share, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  ; A plain read first, so that visiting an empty share does not take its cache line away.
  %next = load atomic i64, ptr %next.at monotonic, align 8
  %has_work = icmp ult i64 %next, %end
  br i1 %has_work, label %take, label %move_on
take:
  %begin = atomicrmw add ptr %next.at, i64 %claim monotonic
  %got_work = icmp ult i64 %begin, %end
  br i1 %got_work, label %run, label %move_on
run:
  %claimed = add i64 %begin, %claim
  %stop = call i64 @llvm.umin(i64 %claimed, i64 %end)
  %fails = call i1 %task(ptr %closure, i64 %begin, i64 %stop, ptr %scratch)
  br i1 %fails, label %fail, label %look
fail:
  store atomic i8 1, ptr @failed monotonic, align 1
  br label %done
move_on:
  %following = add i64 %share, 1
  %wraps = icmp eq i64 %following, %count
  %neighbour = select i1 %wraps, i64 0, i64 %following
  %visited_all = icmp eq i64 %neighbour, %self
  br i1 %visited_all, label %done, label %visit
done:
  ret void
}

; Wait for a job other than %seen, and give its number. Spinning for a millisecond bridges the
; Python between two batches; waking from sleep takes tens of microseconds.
define internal i64 @await_job(i64 %self, i64 %seen) nounwind {
entry:
  %posted.at = getelementptr %Member, ptr @members, i64 %self, i32 2
  %sleeping.at = getelementptr %Member, ptr @members, i64 %self, i32 3
  %mutex = getelementptr %Member, ptr @members, i64 %self, i32 5
  %condition = getelementptr %Member, ptr @members, i64 %self, i32 6
  %start = call i64 @nanoseconds()
  br label %poll
poll:
  %turn = phi i64 [ 0, %entry ], [ %next_turn, %pause ], [ %next_turn, %check_clock ]
  %posted = load atomic i64, ptr %posted.at acquire, align 8
  %is_new = icmp ne i64 %posted, %seen
  br i1 %is_new, label %found, label %pause
found:
  ret i64 %posted
pause:
  %next_turn = add i64 %turn, 1
  %yielded = call i1 @spin(i64 %turn)
  br i1 %yielded, label %check_clock, label %poll
check_clock:
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %start
  %is_patient = icmp ult i64 %waited, 1000000
  br i1 %is_patient, label %poll, label %lock
lock:
  call i32 @pthread_mutex_lock(ptr %mutex)
  br label %announce
announce:
  ; @post writes and reads these two in the opposite order, so one of us sees the other's write.
  store atomic i32 1, ptr %sleeping.at seq_cst, align 4
  %latest = load atomic i64, ptr %posted.at seq_cst, align 8
  %has_come = icmp ne i64 %latest, %seen
  br i1 %has_come, label %wake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %announce
wake:
  store atomic i32 0, ptr %sleeping.at monotonic, align 4
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret i64 %latest
}

define internal void @post(i64 %member, i64 %number) nounwind {
  %posted.at = getelementptr %Member, ptr @members, i64 %member, i32 2
  %sleeping.at = getelementptr %Member, ptr @members, i64 %member, i32 3
  store atomic i64 %number, ptr %posted.at seq_cst, align 8
  %sleeping = atomicrmw xchg ptr %sleeping.at, i32 0 seq_cst
  %is_asleep = icmp ne i32 %sleeping, 0
  br i1 %is_asleep, label %wake, label %done
wake:
  %mutex = getelementptr %Member, ptr @members, i64 %member, i32 5
  %condition = getelementptr %Member, ptr @members, i64 %member, i32 6
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %done
done:
  ret void
}

define internal ptr @worker(ptr %argument) nounwind {
entry:
  %self = ptrtoint ptr %argument to i64
  br label %wait
wait:
  %seen = phi i64 [ 0, %entry ], [ %number, %leave ]
  %number = call i64 @await_job(i64 %self, i64 %seen)
  ; The owner closes the job and then waits until nobody is inside. So a worker that comes late
  ; finds it closed, or finds the next job complete, and never reads one that is being written.
  atomicrmw add ptr @inside, i32 1 seq_cst
  %open = load atomic i32, ptr @open seq_cst, align 4
  %is_open = icmp ne i32 %open, 0
  br i1 %is_open, label %join, label %leave
join:
  call void @work(i64 %self)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i32 1 seq_cst
  br label %wait
}

; Start workers until there are %wanted members, or the system refuses. Gives how many there are.
define internal i64 @recruit(i64 %wanted) nounwind {
entry:
  %thread.at = alloca ptr
  br label %count
count:
  %workers = load i64, ptr @workers
  %members = add i64 %workers, 1
  %is_short = icmp ult i64 %members, %wanted
  br i1 %is_short, label %start, label %done
start:
  %member = getelementptr %Member, ptr @members, i64 %members
  store <4 x i64> zeroinitializer, ptr %member, align 8
  %mutex = getelementptr %Member, ptr %member, i64 0, i32 5
  %condition = getelementptr %Member, ptr %member, i64 0, i32 6
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %argument = inttoptr i64 %members to ptr
  %error = call i32 @pthread_create(ptr %thread.at, ptr null, ptr @worker, ptr %argument)
  %has_started = icmp eq i32 %error, 0
  br i1 %has_started, label %enrol, label %done
enrol:
  %thread = load ptr, ptr %thread.at
  call i32 @pthread_detach(ptr %thread)
  store i64 %members, ptr @workers
  br label %count
done:
  %available = call i64 @llvm.umin(i64 %members, i64 %wanted)
  ret i64 %available
}

; Share the iterations of the job that has been written, open it, and tell the workers.
define internal void @publish(i64 %iterations, i64 %members) nounwind {
entry:
  %each = udiv i64 %iterations, %members
  %extra = urem i64 %iterations, %members
  ; A loop of very many iterations claims several at a time, to keep the atomics negligible.
  %fraction = lshr i64 %each, 6
  %claim = call i64 @llvm.umax(i64 %fraction, i64 1)
  store i64 %members, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  store i64 %claim, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  %previous = load i64, ptr @jobs_posted
  %number = add i64 %previous, 1
  store i64 %number, ptr @jobs_posted
  store i8 0, ptr @failed
  br label %share
share:
  %member = phi i64 [ 0, %entry ], [ %next_member, %share ]
  %begin = phi i64 [ 0, %entry ], [ %end, %share ]
  %has_extra = icmp ult i64 %member, %extra
  %more = zext i1 %has_extra to i64
  %size = add i64 %each, %more
  %end = add i64 %begin, %size
  %next.at = getelementptr %Member, ptr @members, i64 %member, i32 0
  %end.at = getelementptr %Member, ptr @members, i64 %member, i32 1
  store i64 %begin, ptr %next.at
  store i64 %end, ptr %end.at
  %next_member = add i64 %member, 1
  %shares_more = icmp ult i64 %next_member, %members
  br i1 %shares_more, label %share, label %open
open:
  store atomic i32 1, ptr @open release, align 4
  br label %find
find:
  %worker = phi i64 [ 1, %open ], [ %next_worker, %tell ]
  %tells_more = icmp ult i64 %worker, %members
  br i1 %tells_more, label %tell, label %done
tell:
  call void @post(i64 %worker, i64 %number)
  %next_worker = add i64 %worker, 1
  br label %find
done:
  ret void
}

; Run iterations 0 to %iterations - 1 of a task. True if an assertion failed in any of them.
define i1 @uop.parallel(ptr %task, ptr %closure, i64 %iterations, i64 %threads,
                        ptr %scratch, i64 %stride) nounwind {
entry:
  %wanted = call i64 @llvm.smin(i64 %iterations, i64 %threads)
  %is_wide = icmp sgt i64 %wanted, 1
  br i1 %is_wide, label %acquire, label %alone
acquire:
  %owned = atomicrmw xchg ptr @owned, i32 1 acquire
  %is_free = icmp eq i32 %owned, 0
  br i1 %is_free, label %own, label %alone
alone:
  %fails = call i1 %task(ptr %closure, i64 0, i64 %iterations, ptr %scratch)
  ret i1 %fails
own:
  %members = call i64 @recruit(i64 %wanted)
  store ptr %task, ptr @job
  store ptr %closure, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  store ptr %scratch, ptr getelementptr (%Job, ptr @job, i64 0, i32 4)
  store i64 %stride, ptr getelementptr (%Job, ptr @job, i64 0, i32 5)
  call void @publish(i64 %iterations, i64 %members)
  call void @work(i64 0)
  store atomic i32 0, ptr @open seq_cst, align 4
  br label %drain
drain:
  %turn = phi i64 [ 0, %own ], [ %next_turn, %pause ]
  %inside = load atomic i32, ptr @inside seq_cst, align 4
  %is_empty = icmp eq i32 %inside, 0
  br i1 %is_empty, label %release, label %pause
pause:
  call i1 @spin(i64 %turn)
  %next_turn = add i64 %turn, 1
  br label %drain
release:
  %failed = load i8, ptr @failed
  %has_failed = icmp ne i8 %failed, 0
  store atomic i32 0, ptr @owned release, align 4
  ret i1 %has_failed
}

; A forked child has none of the parent's threads, whatever they were doing.
define void @uop.forget_workers() nounwind {
  store i32 0, ptr @owned
  store i32 0, ptr @open
  store i32 0, ptr @inside
  store i64 0, ptr @workers
  ret void
}

; Fields: table, threads, scratch, bytes of scratch, times or null. The values of arguments follow.
%Frame = type { ptr, i64, ptr, i64, ptr }

; Fields: kernel, its need of scratch or null, words in this row. Positions in the frame follow.
; A null kernel ends the table.
%Row = type { ptr, ptr, i64 }

; The most bytes of scratch that any launch of the batch needs.
define internal i64 @need(ptr %table, ptr %values, i64 %threads) nounwind {
entry:
  br label %read
read:
  %row = phi ptr [ %table, %entry ], [ %next_row, %look ], [ %next_row, %ask ]
  %most = phi i64 [ 0, %entry ], [ %most, %look ], [ %larger, %ask ]
  %kernel = load ptr, ptr %row
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %done, label %look
look:
  %need.at = getelementptr %Row, ptr %row, i64 0, i32 1
  %need = load ptr, ptr %need.at
  %words.at = getelementptr %Row, ptr %row, i64 0, i32 2
  %words = load i64, ptr %words.at
  %next_row = getelementptr i64, ptr %row, i64 %words
  %needs_none = icmp eq ptr %need, null
  br i1 %needs_none, label %read, label %ask
ask:
  %positions = getelementptr %Row, ptr %row, i64 1
  %bytes = call i64 %need(ptr %positions, ptr %values, i64 %threads)
  %larger = call i64 @llvm.umax(i64 %most, i64 %bytes)
  br label %read
done:
  ret i64 %most
}

; Run a batch, clear the frame's table to say so, and give 0. Or run nothing, and give the bytes of
; scratch that it needs.
define i64 @uop.replay(ptr %frame) nounwind {
entry:
  %table = load ptr, ptr %frame
  %threads.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %threads = load i64, ptr %threads.at
  %scratch.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  %scratch = load ptr, ptr %scratch.at
  %room.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
  %room = load i64, ptr %room.at
  %times.at = getelementptr %Frame, ptr %frame, i64 0, i32 4
  %times = load ptr, ptr %times.at
  %is_timed = icmp ne ptr %times, null
  %values = getelementptr %Frame, ptr %frame, i64 1
  %need = call i64 @need(ptr %table, ptr %values, i64 %threads)
  %fits = icmp ule i64 %need, %room
  br i1 %fits, label %read, label %refuse
refuse:
  ret i64 %need
read:
  %row = phi ptr [ %table, %entry ], [ %next_row, %launch ]
  %number = phi i64 [ 0, %entry ], [ %next_number, %launch ]
  br i1 %is_timed, label %stamp, label %look
stamp:
  %now = call i64 @nanoseconds()
  %time.at = getelementptr i64, ptr %times, i64 %number
  store i64 %now, ptr %time.at
  br label %look
look:
  %kernel = load ptr, ptr %row
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %done, label %launch
launch:
  %positions = getelementptr %Row, ptr %row, i64 1
  call void %kernel(ptr %positions, ptr %values, i64 %threads, ptr %scratch)
  %words.at = getelementptr %Row, ptr %row, i64 0, i32 2
  %words = load i64, ptr %words.at
  %next_row = getelementptr i64, ptr %row, i64 %words
  %next_number = add i64 %number, 1
  br label %read
done:
  store ptr null, ptr %frame
  ret i64 0
}
