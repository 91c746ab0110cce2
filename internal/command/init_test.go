package command_test

import (
	"bytes"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/command"
	"github.com/everwarm/everwarm/internal/sandbox"
)

const awkwardTables = `
create schema shop;
create domain code as varchar(8);
create domain short_code as code;
create type size as enum ('s', 'm');
create table shop."Order Lines" ("Order ID" int, "Line#" smallint, "select" text, gone int, extra int, primary key ("Line#", "Order ID") include (extra));
alter table shop."Order Lines" drop gone;
create table shop.skus ("SkuID" uuid primary key, "a: b # c" text);
create table "Skus" (id numeric(9) primary key, "-- ${HOME}" text);
create table key (key short_code, k_ey size, "1" date, primary key (key, k_ey, "1"));
create table rebuild (at timestamptz primary key, n int);
create table "商品" ("番号" inet primary key, U&"tab\0009and\000Aline" int) partition by hash ("番号");
create table part partition of "商品" for values with (modulus 1, remainder 0);
create table log (line text);
create view cheap as select * from skus;
insert into shop."Order Lines" values (7, 2, 'x', 3);
insert into shop.skus values ('00000000-0000-0000-0000-000000000001', 'y');
insert into "Skus" values (5, 'z');
insert into key values ('a', 'm', '2027-01-31');
insert into rebuild values ('2027-01-31 12:00Z', 1);
insert into "商品" values ('10.0.0.1', 1);`

// initSite is not parallel, because init reads the environment.
func initSite(t *testing.T) (s site, path string, run func(...string) outcome) {
	s = site{T: t, redis: servers.Redis(t, sandbox.Single).URL(), postgres: servers.Database(t), prefix: t.Name() + ":"}
	s.exec(tables + awkwardTables)
	t.Setenv("DATABASE_URL", s.postgres)
	path = filepath.Join(t.TempDir(), "everwarm.yaml")
	return s, path, func(tables ...string) outcome {
		var stdout, stderr bytes.Buffer
		code := command.Run(t.Context(), append([]string{"init", "-c", path}, tables...), io.MultiReader(), &stdout, &stderr)
		return outcome{t, "init " + strings.Join(tables, " "), code, stdout.String(), stderr.String()}
	}
}

func TestInitWritesAFileThatWorks(t *testing.T) {
	s, path, run := initSite(t)
	run("shop.skus", "shop.Order Lines", `shop."Order Lines"`, "Skus", "SKUS", "key", "rebuild", "商品").
		exits(0, "7 datasets: skus, Order_Lines, Skus, skus_2, key, rebuild_2, table.", "feed install", "get skus SKU_ID", `warning: rebuild_2: A key cannot have the type`)
	written, err := os.ReadFile(path)
	s.must(err)
	head, datasets, _ := strings.Cut(string(written), "\ndatasets:")
	if !strings.Contains(head, "redis: ${REDIS_URL}\npostgres: ${DATABASE_URL}\n") || strings.Contains(string(written), s.postgres) {
		t.Fatalf("the file is\n%s", written)
	}
	run("skus").exits(2, "exists already")
	if again, _ := os.ReadFile(path); !bytes.Equal(again, written) {
		t.Error("the file was overwritten")
	}
	t.Setenv("REDIS_URL", s.redis)
	s.run("feed sql -c " + path).exits(0)

	s.datasets = datasets
	s.run("feed install").exits(0)
	s.run("check").exits(0)
	s.serve()
	for line, want := range map[string]string{
		"get Order_Lines 2/7":                           `{"Order ID":7,"Line#":2,"select":"x","extra":3}`,
		"get skus 00000000-0000-0000-0000-000000000001": `{"SkuID":"00000000-0000-0000-0000-000000000001","a: b # c":"y"}`,
		"get Skus 5":                      `{"id":"5","-- ${HOME}":"z"}`,
		"get skus_2 1":                    `{"id":1,"name":"sku 1","price":"1.00"}`,
		"get key a/m/2027-01-31":          `{"key":"a","k_ey":"m","1":"2027-01-31T00:00:00Z"}`,
		"get rebuild_2 2027-01-31T12:00Z": `{"at":"2027-01-31T12:00:00Z","n":1}`,
		"get table 10.0.0.1":              `{"番号":"10.0.0.1","tab\tand\nline":1}`,
	} {
		s.run(line).prints(0, want)
	}
	s.exec(`update shop."Order Lines" set extra = 44; update rebuild set n = 55; delete from key`)
	s.eventually("get Order_Lines 2/7", "44")
	s.eventually("get rebuild_2 2027-01-31T12:00Z", "55")
	s.eventually("get key a/m/2027-01-31", "null")
}

func TestInitNamesEveryTableThatWillNotDoAndWritesNothing(t *testing.T) {
	s, path, run := initSite(t)
	run("skus", "log", "cheap", "nothing", "no such; table", "a.b.c.d", "").
		exits(2, "table log has no primary key", "cheap is not a table", `no table "nothing"`, `no table "no such; table"`, `no table "a.b.c.d"`, `no table ""`)
	run().exits(2, "name the tables")
	t.Setenv("DATABASE_URL", "")
	run("skus").exits(2, "DATABASE_URL is not set")
	address, err := url.Parse(s.postgres)
	s.must(err)
	address.User = url.UserPassword("nobody", "hunter2")
	t.Setenv("DATABASE_URL", address.String())
	if o := run("skus").exits(1, "check DATABASE_URL"); strings.Contains(o.stderr, "hunter2") {
		t.Errorf("the password is shown: %s", o.stderr)
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("a file was written")
	}
}

func TestInitWarnsOfAKeyWithSeveralSpellings(t *testing.T) {
	s, _, run := initSite(t)
	s.exec(`create extension citext; create table users (name citext primary key); create table currencies (code char(3) primary key);
		create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		create table tags (tag text collate caseless primary key)`)
	o := run("users", "currencies", "tags", "key").exits(0, "users: One row can match", "currencies: One row can match", "tags: One row can match")
	if strings.Contains(o.stdout+o.stderr, "key: One row") {
		t.Errorf("a plain key has a warning: %s", o.stderr)
	}
}

func TestInitLeavesSecretsOutAndAgreesWithCheck(t *testing.T) {
	s, path, run := initSite(t)
	s.exec(`create table users (id int primary key, password_hash text, "apiToken" text, private_key bytea, pin int,
			secretary text, token_count int, password_changed_at timestamptz);
		create table sessions (token text primary key);
		create table readings (sensor numeric(9), size size, at timestamptz, primary key (sensor, size, at));
		create table rates (code char(3), day date, primary key (code, day));
		create table quotes (code char(3), at timestamptz, primary key (code, at));
		insert into users (id) values (1)`)
	warned := run("users", "sessions", "readings", "rates", "quotes").exits(0).stderr
	written, err := os.ReadFile(path)
	s.must(err)
	_, s.datasets, _ = strings.Cut(string(written), "\ndatasets:")
	for _, want := range []string{
		"select id, secretary, token_count, password_changed_at\n", "select token\n",
		`# These columns are left out, since they look like secrets: "password_hash", "apiToken", "private_key", "pin".`,
	} {
		if !strings.Contains(s.datasets, want) {
			t.Errorf("the file lacks %q:%s", want, s.datasets)
		}
	}
	s.run("feed install").exits(0)
	checked := s.run("check").exits(0).stdout
	for name, effect := range map[string]string{
		"readings": "all cached keys with the same sensor and size", "rates": "all cached keys with the same day", "quotes": "every key stale",
	} {
		said := regexp.MustCompile(name + `\b.*` + effect)
		if !said.MatchString(warned) || !said.MatchString(checked) {
			t.Errorf("init and check must both say %q of %s:\n%s\n%s", effect, name, warned, checked)
		}
	}
}
