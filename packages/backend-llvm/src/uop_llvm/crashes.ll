; The handler of fatal signals. It calls only what is safe in one.
;
; crashes.py appends @pc_in_context, fills the two tables, and installs it.

; Fields: the first address of a kernel's code, its most bytes, its name with zeros after it.
%Label = type { i64, i64, [112 x i8] }

; The rows, and how many there are.
@uop.labels = global { ptr, i64 } zeroinitializer
; A `struct sigaction` for each number of a signal.
@uop.previous_actions = global [16 x [19 x i64]] zeroinitializer
@has_crashed = internal global i32 0
@opening = internal constant [35 x i8] c"\0Auop: a native crash in the kernel "

declare i32 @sigaction(i32, ptr, ptr)
declare i32 @raise(i32)
declare i32 @poll(ptr, i64, i32)
declare i64 @strlen(ptr)
declare i64 @write(i32, ptr, i64)

; The name of the kernel that starts nearest before an address and may reach it, or null.
define internal ptr @kernel_at(i64 %address) nounwind {
entry:
  %rows = load ptr, ptr @uop.labels
  %count = load i64, ptr getelementptr (i64, ptr @uop.labels, i64 1)
  br label %look
look:
  %row = phi i64 [ 0, %entry ], [ %next_row, %look ]
  %least = phi i64 [ -1, %entry ], [ %next_least, %look ]
  %found = phi ptr [ null, %entry ], [ %next_found, %look ]
  %start.at = getelementptr %Label, ptr %rows, i64 %row, i32 0
  %size.at = getelementptr %Label, ptr %rows, i64 %row, i32 1
  %name = getelementptr %Label, ptr %rows, i64 %row, i32 2
  %start = load i64, ptr %start.at
  %size = load i64, ptr %size.at
  %distance = sub i64 %address, %start
  %limit = call i64 @llvm.umin(i64 %size, i64 %least)
  %is_nearer = icmp ult i64 %distance, %limit
  %next_least = select i1 %is_nearer, i64 %distance, i64 %least
  %next_found = select i1 %is_nearer, ptr %name, ptr %found
  %next_row = add i64 %row, 1
  %has_more = icmp ult i64 %next_row, %count
  br i1 %has_more, label %look, label %done
done:
  ret ptr %next_found
}

define void @uop.on_crash(i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %offset = load i64, ptr @pc_in_context
  %pc.at = getelementptr i8, ptr %context, i64 %offset
  %pc = load i64, ptr %pc.at
  %name = call ptr @kernel_at(i64 %pc)
  %is_ours = icmp ne ptr %name, null
  br i1 %is_ours, label %claim, label %pass_on
claim:
  %had_crashed = atomicrmw xchg ptr @has_crashed, i32 1 seq_cst
  %is_first = icmp eq i32 %had_crashed, 0
  br i1 %is_first, label %report, label %stand_by
stand_by:
  ; A second fault would end the process while the first thread is still printing its stack.
  call i32 @poll(ptr null, i64 0, i32 5000)
  br label %pass_on
report:
  %length = call i64 @strlen(ptr %name)
  call i64 @write(i32 2, ptr @opening, i64 35)
  call i64 @write(i32 2, ptr %name, i64 %length)
  call i64 @write(i32 2, ptr @opening, i64 1)
  ; The other threads of the launch tend to fault too. This gives them time to stand by.
  call i32 @poll(ptr null, i64 0, i32 100)
  br label %pass_on
pass_on:
  ; A faulting instruction runs again on return, so the earlier handler sees the fault as it was.
  %previous = getelementptr [19 x i64], ptr @uop.previous_actions, i32 %signal
  call i32 @sigaction(i32 %signal, ptr %previous, ptr null)
  %cause.at = getelementptr i32, ptr %info, i64 2
  %cause = load i32, ptr %cause.at
  %was_sent = icmp sle i32 %cause, 0
  br i1 %was_sent, label %send_again, label %done
send_again:
  call i32 @raise(i32 %signal)
  br label %done
done:
  ret void
}
