//go:build !linux

package bounded

import "net"

// limitUnsent leaves the kernel's buffers as they are. Only Linux counts them towards a container's memory.
func limitUnsent(*net.TCPConn) {}
