package config_test

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/command/config"
	"github.com/everwarm/everwarm/internal/sandbox"
)

func open(t *testing.T, url string) redis.UniversalClient {
	t.Helper()
	client, err := config.OpenRedis(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestEachTopologyWithACLAndTLS(t *testing.T) {
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Sentinel, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			options := sandbox.RedisOptions{Topology: topology, User: "app", Password: "p@ss/w#rd?&+", TLS: true}
			if topology == sandbox.Cluster {
				options.Replicas = 1
			}
			servers, err := sandbox.StartRedis(ctx, options)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = servers.Close() })
			with := func(change func(*url.URL, url.Values)) redis.UniversalClient {
				u, err := url.Parse(servers.URL())
				if err != nil {
					t.Fatal(err)
				}
				params := u.Query()
				params.Set("tls_ca_file", servers.CAFile)
				change(u, params)
				u.RawQuery = params.Encode()
				return open(t, u.String())
			}

			client := with(func(*url.URL, url.Values) {})
			for _, key := range []string{"a", "b", "c"} {
				if err := client.Set(ctx, key, key, 0).Err(); err != nil {
					t.Fatal(err)
				}
			}
			if user, err := client.Do(ctx, "ACL", "WHOAMI").Text(); user != "app" {
				t.Errorf("connected as %q, %v", user, err)
			}
			wrong := with(func(u *url.URL, _ url.Values) { u.User = url.UserPassword("app", "wrong") })
			if err := wrong.Ping(ctx).Err(); err == nil || !strings.Contains(err.Error(), "WRONGPASS") {
				t.Errorf("with a wrong password: %v", err)
			}
			untrusting := with(func(_ *url.URL, params url.Values) { params.Del("tls_ca_file"); params.Set("dialer_retries", "1") })
			if err := untrusting.Ping(ctx).Err(); err == nil || !strings.Contains(err.Error(), "certificate") {
				t.Errorf("without the CA: %v", err)
			}
			if topology != sandbox.Single {
				readsFromAReplica(t, with(func(_ *url.URL, params url.Values) { params.Set("read_only", "true") }), servers)
			}
		})
	}
}

func readsFromAReplica(t *testing.T, client redis.UniversalClient, servers *sandbox.Redis) {
	t.Helper()
	ctx := t.Context()
	if err := client.Set(ctx, "k", "v", 0).Err(); err != nil {
		t.Fatal(err)
	}
	var nodes []*redis.Client
	for _, node := range servers.Nodes() {
		c := node.Client()
		t.Cleanup(func() { _ = c.Close() })
		nodes = append(nodes, c)
	}
	// A cluster announces a replica a moment after it has synced.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		client.(*redis.ClusterClient).ReloadState(ctx)
		client.Get(ctx, "k")
		for _, node := range nodes {
			if info := node.Info(ctx, "replication", "commandstats").Val(); strings.Contains(info, "role:slave") && strings.Contains(info, "cmdstat_get:") {
				return
			}
		}
	}
	t.Error("no replica was read")
}

func TestURLOptions(t *testing.T) {
	describe := func(user, password string, secure *tls.Config, deadlines bool, more ...int) string {
		return fmt.Sprint(user, ":", password, " ", secure != nil, " ", deadlines, " ", more)
	}
	for url, want := range map[string]string{
		"REDIS://u:p%40@127.0.0.1:1/3?pool_size=7":                                           "node u:p@ false true [3 7]",
		"unix://:p@/nonexistent/redis.sock?db=2&pool_size=7":                                 "node :p false true [2 7]",
		"rediss+cluster://u:p@127.0.0.1:1/0?addr=127.0.0.1:2&pool_size=7":                    "cluster u:p true true [7]",
		"redis+sentinel://u:p@127.0.0.1:1/3?master_name=m&sentinel_password=s&pool_size=7":   "node u:p false true [3 7]",
		"rediss+sentinel://u:p@127.0.0.1:1?master_name=m&route_by_latency=1&pool_size=7":     "cluster u:p true true [7]",
		"redis+sentinel://127.0.0.1:1?master_name=m&password=p&route_randomly=1&pool_size=7": "cluster :p false true [7]",
	} {
		var got string
		switch client := open(t, url).(type) {
		case *redis.Client:
			o := client.Options()
			got = "node " + describe(o.Username, o.Password, o.TLSConfig, o.ContextTimeoutEnabled, o.DB, o.PoolSize)
		case *redis.ClusterClient:
			o := client.Options()
			got = "cluster " + describe(o.Username, o.Password, o.TLSConfig, o.ContextTimeoutEnabled, o.PoolSize)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", url, got, want)
		}
	}
}

func TestSentinelsOwnUser(t *testing.T) {
	ctx := t.Context()
	servers, err := sandbox.StartRedis(ctx, sandbox.RedisOptions{Topology: sandbox.Sentinel, User: "app", Password: "data"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = servers.Close() })
	u, err := url.Parse(servers.URL())
	if err != nil {
		t.Fatal(err)
	}
	sentinel := redis.NewClient(&redis.Options{Addr: u.Host})
	defer sentinel.Close()
	if err := sentinel.Do(ctx, "ACL", "SETUSER", "watcher", "on", ">own", "+@all", "&*").Err(); err != nil {
		t.Fatal(err)
	}
	for password, works := range map[string]bool{"own": true, "data": false} {
		u.RawQuery = url.Values{"master_name": u.Query()["master_name"], "sentinel_username": {"watcher"}, "sentinel_password": {password}, "dialer_retries": {"1"}}.Encode()
		if err := open(t, u.String()).Ping(ctx).Err(); (err == nil) != works {
			t.Errorf("with the password %q: %v", password, err)
		}
	}
}

func TestBadURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                   "must start with",
		"hunter2:hunter2@h":                  "must start with",
		"redis://:hunter2":                   "malformed",
		"redis://:hunter2%zz@h":              "malformed",
		"redis://u:12/hunter2@h":             "malformed",
		"redis://u:12?hunter2@h":             "malformed",
		"redis://u:12#hunter2@h":             "malformed",
		"redis://:hunter2 x@h":               "malformed",
		"redis://:hunter2@h?a;b":             "malformed",
		"redis://:hunter2@":                  "no host",
		"redis://:hunter2@h/x":               "database number",
		"redis://:hunter2@h?pool=1":          "unexpected option: pool",
		"redis://:hunter2@h?read_only=1":     "needs a redis+cluster://",
		"redis://h?tls_ca_file=ca.pem":       "starts with rediss",
		"rediss://h?tls_ca_file=missing.pem": "tls_ca_file: open missing.pem",
		"rediss://h?tls_ca_file=redis.go":    "holds no PEM certificate",
		"rediss://h?tls_cert_file=a":         "go together",
		"redis+cluster://:hunter2@h/1":       "only database 0",
		"redis+cluster://a,b:1":              "addr=host:port",
		"redis+sentinel://:hunter2@h":        "needs ?master_name",

		"rediss://h?tls_cert_file=a&tls_key_file=b":                    "open a",
		"redis+sentinel://h?master_name=m&read_only=x":                 "read_only is not true or false",
		"redis+sentinel://h?master_name=m&replica_only=true":           "would send writes to a replica",
		"redis+sentinel://h?master_name=m&sentinel_password=a&hunter2": "write & in a password as %26",
	} {
		if _, err := config.OpenRedis(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", url, err, want)
		}
	}
}
