package bounded

import (
	"net"

	"golang.org/x/sys/unix"
)

// limitUnsent keeps the kernel from buffering megabytes for a client that does not read.
// A container's limit on memory counts those too. A failure leaves the kernel's default.
func limitUnsent(c *net.TCPConn) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, ownBytes) })
	}
}
