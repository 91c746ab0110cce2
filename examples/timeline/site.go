package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/everwarm/everwarm/examples/cache"
	"github.com/everwarm/everwarm/pkg/reader"
)

type site struct {
	timelines *reader.Reader[cache.TimelineKey, cache.Timeline]
	posts     *reader.Reader[cache.PostKey, cache.Post]
	saveLike  func(ctx context.Context, user, post int64) error
}

func newSite(client *reader.Client, saveLike func(ctx context.Context, user, post int64) error) (http.Handler, error) {
	timelines, err := cache.NewTimelineReader(client)
	if err != nil {
		return nil, err
	}
	posts, err := cache.NewPostReader(client)
	if err != nil {
		return nil, err
	}
	s, mux := site{timelines, posts, saveLike}, http.NewServeMux()
	mux.Handle("GET /users/{user}", userHandler(s.show))
	mux.Handle("POST /users/{user}", userHandler(s.like))
	return mux, nil
}

// show reads a list of ids, and then their posts. So a like changes one post, and no timeline.
func (s site) show(w http.ResponseWriter, r *http.Request, user int64) error {
	ctx := r.Context()
	if r.URL.Query().Has("latest") {
		ctx = reader.Latest(ctx)
	}
	ids, err := s.timelines.Get(ctx, user)
	if err != nil {
		return err
	}
	posts, err := s.posts.GetMany(ctx, ids)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for _, id := range ids {
		if post, ok := posts[id]; ok { // It may have just been deleted.
			fmt.Fprintf(w, "%s, liked by %d\n", post.Title, post.Likes)
		}
	}
	return nil
}

// like writes to Postgres, and sends the user to a page that is sure to show it.
func (s site) like(w http.ResponseWriter, r *http.Request, user int64) error {
	post, err := strconv.ParseInt(r.FormValue("like"), 10, 64)
	if err != nil {
		http.Error(w, "like must be the id of a post", http.StatusBadRequest)
		return nil
	}
	if err := s.saveLike(r.Context(), user, post); err != nil {
		return err
	}
	http.Redirect(w, r, fmt.Sprintf("/users/%d?latest", user), http.StatusSeeOther)
	return nil
}

// userHandler serves a request for the user in its path. A real site would take that from the session.
type userHandler func(w http.ResponseWriter, r *http.Request, user int64) error

func (h userHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	user, err := strconv.ParseInt(r.PathValue("user"), 10, 64)
	if err != nil {
		http.NotFound(w, r)
	} else if err := h(w, r, user); err != nil {
		slog.Error("a request failed", "error", err)
		http.Error(w, "Try again soon", http.StatusServiceUnavailable)
	}
}
