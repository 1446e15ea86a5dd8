# make test-arm64 runs the NEON kernels under emulation.
apt_install qemu-user
