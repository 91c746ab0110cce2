package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/everwarm/everwarm/examples/cache"
	"github.com/everwarm/everwarm/pkg/everwarmtest"
)

func TestAUserSeesTheirOwnLikeAtOnce(t *testing.T) {
	client := everwarmtest.NewClient()
	everwarmtest.For(t, client, cache.TimelineDef()).Set(7, []int64{1})
	posts := everwarmtest.For(t, client, cache.PostDef())
	posts.SetStale(1, cache.Post{Title: "Hello", Likes: 0}) // what the cache still has

	site, err := newSite(client, func(_ context.Context, _, post int64) error {
		posts.Set(post, cache.Post{Title: "Hello", Likes: 1}) // what Postgres has now
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	next := send(site, "POST", "/users/7?like=1").Header().Get("Location")
	if page := send(site, "GET", next).Body.String(); page != "Hello, liked by 1\n" {
		t.Errorf("after the like, the page is %q", page)
	}
}

func TestADeletedPostIsLeftOutAndAnOutageIsAnError(t *testing.T) {
	client := everwarmtest.NewClient()
	everwarmtest.For(t, client, cache.TimelineDef()).Set(7, []int64{2, 1})
	posts := everwarmtest.For(t, client, cache.PostDef())
	posts.Set(1, cache.Post{Title: "Hello", Likes: 3})

	site, err := newSite(client, nil)
	if err != nil {
		t.Fatal(err)
	}
	if page := send(site, "GET", "/users/7").Body.String(); page != "Hello, liked by 3\n" {
		t.Errorf("without post 2, the page is %q", page)
	}
	posts.FailAll(errors.New("the database is down"))
	if status := send(site, "GET", "/users/7").Code; status != http.StatusServiceUnavailable {
		t.Errorf("in an outage, the status is %d", status)
	}
}

func send(site http.Handler, method, target string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	site.ServeHTTP(response, httptest.NewRequest(method, target, nil))
	return response
}
