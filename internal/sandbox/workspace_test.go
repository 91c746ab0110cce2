package sandbox

import (
	"net"
	"testing"
)

func TestPortClashIsRetried(t *testing.T) {
	t.Parallel()
	r, err := StartRedis(t.Context(), RedisOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()

	var tried []string
	err = r.ws.onFreePort(func(addr string) error {
		if tried = append(tried, addr); len(tried) == 1 {
			squatter, err := net.Listen("tcp", addr)
			if err != nil {
				return err
			}
			defer squatter.Close()
		}
		_, err := r.startDataServer(t.Context(), addr)
		return err
	})
	if err != nil || len(tried) < 2 {
		t.Fatalf("tried %v and got %v, want a start on a second port", tried, err)
	}
}
