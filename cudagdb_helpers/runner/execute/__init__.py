"""Makes one run of a program: by itself, under the sanitizer or under cuda-gdb."""
