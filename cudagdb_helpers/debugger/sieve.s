# The source of CODE in sieve.py; a test checks that they agree. x86-64, System V calling convention.
# It stands in for a driver function whose second argument is a module, and always goes on to that function.
        .intel_syntax noprefix

suspect:                                        # the debugger's breakpoint is here
        jmp     [rip + original]

        .org    8                               # calls arrive here
        push    rdi
        push    rsi
        push    rdx
        push    rcx
        push    r8
        push    r9
        push    rbx                             # a cursor
        push    r12                             # the module
        push    r13                             # its length
        mov     r12, rsi
        test    r12, r12
        jz      stop
        cmp     dword ptr [r12], 0x466243b1     # the runtime's wrapper around a fat binary
        jne     unwrapped
        mov     r12, [r12 + 8]
unwrapped:
        lea     rbx, [rip + spared - 16]
next_range:
        add     rbx, 16
        cmp     qword ptr [rbx], 0
        je      measure
        cmp     r12, [rbx]
        jb      next_range
        cmp     r12, [rbx + 8]
        jae     next_range
        jmp     pass

measure:                                        # only a bare cubin can be searched as it is
        cmp     dword ptr [r12], 0x464c457f
        jne     stop
        movzx   ecx, word ptr [r12 + 0x3c]      # e_shnum
        test    ecx, ecx
        jz      stop
        mov     rbx, [r12 + 0x28]               # e_shoff
        add     rbx, r12
        xor     r13d, r13d
next_section:
        cmp     dword ptr [rbx + 4], 1          # program data and string tables are where names can be
        je      extend
        cmp     dword ptr [rbx + 4], 3
        jne     measured
extend:
        mov     rax, [rbx + 0x18]
        add     rax, [rbx + 0x20]
        cmp     rax, r13
        cmova   r13, rax
measured:
        add     rbx, 64
        loop    next_section

        lea     rbx, [rip + needles]
next_needle:
        mov     rcx, [rbx]
        jrcxz   pass
        mov     rdi, r12
        mov     rsi, r13
        lea     rdx, [rbx + 8]
        lea     rbx, [rdx + rcx]
        call    [rip + memmem]
        test    rax, rax
        jz      next_needle

stop:
        or      eax, 1                          # clears the zero flag, which the pops leave alone
        jmp     done
pass:
        xor     eax, eax
done:
        pop     r13
        pop     r12
        pop     rbx
        pop     r9
        pop     r8
        pop     rcx
        pop     rdx
        pop     rsi
        pop     rdi
        jnz     suspect
        jmp     [rip + original]

        .balign 8, 0                            # sieve.py writes the rest
original = .
memmem   = original + 8
spared   = memmem + 8                           # 63 ranges of addresses, then zeros
needles  = spared + 64 * 16                     # each a length and its bytes, then a zero length
