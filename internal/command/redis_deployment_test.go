package command_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/command"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// busySKU uses every part of the cache.
const busySKU = watchedSKU + "    schedule: \"@every 1h\"\n    hot: {ids: [7]}\n"

// worksFor takes a site with busySKU through every command, while app writes to the table.
func (s site) worksFor(app site) {
	s.Helper()
	s.run("check").exits(0)
	log := s.serve()
	s.eventually("inspect sku 1200", "sku 1200") // The schedule has run.
	s.eventually("status --json", `"in_use":true`)
	s.run("get sku 1 9999").exits(3, "sku 1")
	app.exec("update skus set name = 'renamed' where id = 1; insert into skus values (5000, 'new', 1)")
	s.eventually("get sku 1", "renamed")
	s.eventually("get sku 5000", "new")
	for _, line := range []string{
		"refresh sku 2 --wait", "refresh sku --all", "invalidate sku 3", "get sku 3", "verify sku 3", "hot", "bloom rebuild sku", "invalidate sku --all", "get sku 4",
	} {
		s.run(line).exits(0)
	}
	if refused := regexp.MustCompile(`(?i).*(NOPERM|unknown.* command|permission denied|SQLSTATE).*`).FindString(log.String()); refused != "" {
		s.Errorf("the refresher logged: %s", refused)
	}
}

// refuses checks that both check and run fail with some texts.
func (s site) refuses(texts ...string) {
	s.Helper()
	s.run("check").exits(4, texts...)
	ctx, cancel := context.WithTimeout(s.Context(), 30*time.Second) // A run that is not refused goes on for ever.
	defer cancel()
	var log transcript
	code := command.Run(ctx, []string{"run", "-c", s.config()}, nil, io.Discard, &log)
	outcome{s.T, "run", code, "", log.String()}.exits(2, texts...)
}

// documented returns the lines of a page of the manual that start with a word.
func (s site) documented(page, start string) []string {
	s.Helper()
	text, err := os.ReadFile("../../docs/" + page)
	s.must(err)
	lines := regexp.MustCompile(`(?m)^`+start+` .*`).FindAllString(string(text), -1)
	if len(lines) == 0 {
		s.Fatalf("%s has no line that starts with %s", page, start)
	}
	return lines
}

func (s site) parse(raw string) *url.URL {
	u, err := url.Parse(raw)
	s.must(err)
	return u
}

// withURL returns a URL with a change.
func (s site) withURL(raw string, change func(*url.URL)) string {
	u := s.parse(raw)
	change(u)
	return u.String()
}

// onEachNode sends a command to every server, and returns the replies.
func (s site) onEachNode(server *sandbox.Redis, command string) (replies []string) {
	s.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	for _, node := range server.Nodes() {
		admin := redis.NewClient(&redis.Options{Addr: node.Addr})
		reply, err := admin.Do(s.Context(), args...).Result()
		admin.Close()
		s.must(err)
		replies = append(replies, fmt.Sprint(reply))
	}
	return replies
}

// asDocumentedUser returns the site with the manual's user and prefix, and then more rules.
func (s site) asDocumentedUser(server *sandbox.Redis, rules string) site {
	s.onEachNode(server, "ACL SETUSER everwarm reset resetchannels")
	s.onEachNode(server, s.documented("redis.md", "ACL SETUSER")[0]+" "+rules)
	s.prefix = "shop:"
	s.redis = s.withURL(server.URL(), func(u *url.URL) { u.User = url.UserPassword("everwarm", "PASSWORD") })
	return s
}

func TestTheDocumentedACLWorksWhole(t *testing.T) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			s := newSite(t, busySKU)
			server := sandboxtest.Redis(t, sandbox.RedisOptions{Topology: topology})
			s = s.asDocumentedUser(server, "")
			s.run("feed install").exits(0)
			s.worksFor(s)
			for _, denials := range s.onEachNode(server, "ACL LOG") {
				// It needs neither the CLIENT calls with which go-redis names itself, nor its look for other deployments.
				if regexp.MustCompile(`object[: ]\S+`).MatchString(regexp.MustCompile(`object[: ](client|everwarm:datasets)`).ReplaceAllString(denials, "")) {
					t.Errorf("Redis denied %s", denials)
				}
			}
			if topology == sandbox.Cluster {
				s.asDocumentedUser(server, "-cluster").refuses("CLUSTER SLOTS", "ACL SETUSER")
			} else {
				s.needsEach(server, s.commandsUsed(server))
			}
		})
	}
}

// commandsUsed returns the commands that a server has run, and those that our scripts could.
func (s site) commandsUsed(server *sandbox.Redis) (commands []string) {
	add := func(pattern, text string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			commands = append(commands, strings.ToUpper(match[1]))
		}
	}
	add(`cmdstat_(\w+)`, s.onEachNode(server, "INFO commandstats")[0])
	sources := os.DirFS("../../internal")
	s.must(fs.WalkDir(sources, ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".lua") {
			var script []byte
			script, err = fs.ReadFile(sources, path)
			add(`(?:call|try|evenIfFull)\('([A-Z]+)'`, string(script))
		}
		return err
	}))
	slices.Sort(commands)
	// These are the test's own, the optional ones of go-redis and of eviction, and one that Valkey runs as it starts.
	return slices.DeleteFunc(slices.Compact(commands), func(command string) bool {
		return slices.Contains([]string{"ACL", "AUTH", "CLIENT", "COMMAND", "HELLO", "CONFIG", "DBSIZE", "OBJECT", "PTTL"}, command)
	})
}

// needsEach checks that a user who lacks any one of the commands is refused. If it
// fails for a new command, add that to the list in internal/command/access.
func (s site) needsEach(server *sandbox.Redis, commands []string) {
	s.datasets = watchedSKU + names // A filter and a ranking need more commands.
	for _, command := range commands {
		s.asDocumentedUser(server, "-"+command).run("check").exits(4, "denies "+command+";")
	}
}

func TestANarrowerACLIsRefused(t *testing.T) {
	s := newSite(t, sku)
	server := sandboxtest.Redis(t, sandbox.RedisOptions{})
	for rules, cause := range map[string]string{
		"resetchannels &shop:everwarm:{sku}:changes":               "denies the channels shop:everwarm:*;",
		"resetkeys ~shop:*":                                        "denies the keys asynq:{shop:everwarm:*;",
		"resetkeys ~shop:everwarm:* ~shop:rebuild:* ~asynq:*":      "denies the keys shop:sku:*;",
		"resetkeys ~shop:sku:* ~shop:rebuild:* ~asynq:* -getrange": "denies the keys shop:everwarm:*, GETRANGE;",
		"-@scripting":   "denies EVAL, EVALSHA;",
		"-@transaction": "denies DISCARD;",
		"-@write":       " more;",
	} {
		s.asDocumentedUser(server, rules).refuses(cause, "ACL SETUSER")
	}
	if keys := s.onEachNode(server, "DBSIZE")[0]; keys != "0" {
		t.Errorf("the checks left %s keys", keys)
	}
}

func TestAManagedRedisWorksOrIsRefused(t *testing.T) {
	s := newSite(t, busySKU)
	without := func(commands string) site {
		var args []string
		for command := range strings.FieldsSeq(commands) {
			args = append(args, "--rename-command", command, "")
		}
		managed := s
		managed.redis = sandboxtest.Redis(t, sandbox.RedisOptions{Args: args}).URL()
		return managed
	}
	s.run("feed install").exits(0)
	without("INFO").refuses("lacks or denies INFO;")
	without("MEMORY CONFIG DEBUG KEYS SCRIPT CLIENT COMMAND CLUSTER MONITOR FLUSHALL FLUSHDB SLOWLOG ROLE WAIT OBJECT DBSIZE PTTL").worksFor(s)
}

func TestTheWrongKindOfRedisIsRefused(t *testing.T) {
	s := newSite(t, sku)
	single, cluster := s.redis, servers.Redis(t, sandbox.Cluster)
	master := sandboxtest.Redis(t, sandbox.RedisOptions{}).Nodes()[0].Addr // Its first replica changes its replication id, as a failover does.
	replica := sandboxtest.Redis(t, sandbox.RedisOptions{})
	s.must(sandboxtest.Client(t, replica).Do(t.Context(), "replicaof", "127.0.0.1", master[strings.LastIndex(master, ":")+1:]).Err())
	sandboxtest.Eventually(t, "the replica is in step", func() bool {
		return strings.Contains(s.onEachNode(replica, "INFO replication")[0], "master_link_status:up")
	})
	for address, cause := range map[string]string{
		replica.URL():                        "it is a replica; name the master",
		"redis://" + cluster.Nodes()[0].Addr: "it is a Cluster; start the URL with redis+cluster://",
		"redis+cluster://" + master:          "it is not a Cluster; start the URL with redis://",
	} {
		s.redis, s.datasets = address, sku
		s.refuses(cause)
		s.redis, s.datasets = single, sku+"queue: "+address
		s.refuses(cause)
	}
}

func TestAPrefixUnderAnotherDeploymentsDatasetIsRefused(t *testing.T) {
	s := newSite(t, sku)
	listed := func(deployment site) {
		deployment.serve()
		rdb := s.client()
		sandboxtest.Eventually(t, "the dataset is listed", func() bool { return rdb.Exists(t.Context(), deployment.prefix+"everwarm:datasets").Val() == 1 })
	}
	under := func(outer site, name string) site {
		outer.prefix += name + ":"
		return outer
	}
	listed(s)
	under(s, "sku").refuses("change the prefix", s.prefix+"everwarm:datasets")

	later := under(s, "later")
	listed(under(later, "sku"))
	later.refuses("change the prefix", later.prefix+"sku:everwarm:datasets")
}
