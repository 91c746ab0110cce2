package main

import (
	"encoding/json"
	"fmt"
	"slices"
)

const (
	timelineUsers, timelineAuthors, timelinePosts = 20_000, 2_000, 20_000
	authorsFollowed                               = 12
	// mostPosts leaves room for the posts of a run of several minutes.
	mostPosts = 500_000
)

// timelinesSchema takes the authors that each user follows.
func timelinesSchema(follows [][]int64) string {
	return fmt.Sprintf(`
		create table follows (user_id bigint, author_id bigint, primary key (user_id, author_id));
		create table posts (id bigserial primary key, author_id bigint not null, body text not null, likes bigint not null default 0);

		insert into follows
			select n - 1, author::bigint from jsonb_array_elements('%[3]s') with ordinality u(authors, n), jsonb_array_elements(authors) author;
		insert into posts (author_id, body, likes) select n %% %[1]d, repeat(md5(n::text), 3), random() * 20 from generate_series(1, %[2]d) n;

		create index on follows (author_id, user_id);
		create index on posts (author_id, id)`, timelineAuthors, timelinePosts, must(json.Marshal(follows)))
}

const (
	// With a plain join, Postgres would walk back through everybody's posts, which takes 20 times as long.
	selectTimeline = `
		select p.id, p.author_id, p.body, p.likes
		from follows f, lateral (select * from posts where author_id = f.author_id order by id desc limit 20) p
		where f.user_id = key.id order by p.id desc limit 20`
	likeLastPost = `update posts set likes = likes + 1 where id = (select max(id) from posts where author_id = $1) returning id, likes`
	insertPost   = `insert into posts (author_id, body) values ($1, repeat(md5('post'), 3)) returning id`
)

type post struct {
	ID, AuthorID, Likes int64
	Body                string
}

// timelinesSite is a social network, in which one write changes the pages of all of an author's followers.
func timelinesSite() site {
	timeline := newView[post]("timeline", timelineUsers, selectTimeline)
	follows := drawFollows()
	active := newLottery(timelineUsers, func(id int) float64 { return 1 / float64(id+1) }) // Zipf's law, with the exponent 1
	likes, lastPost := make(tally, mostPosts), make(tally, timelineAuthors)

	return site{
		schema: timelinesSchema(follows),
		views:  []anyView{timeline},
		pages: []request{{95, func(v *visitor) {
			user := active.draw(v.random)
			posts := timeline.read(v, user)
			for _, p := range posts {
				v.saw(likes, p.ID, p.Likes)
			}
			for _, author := range follows[user] {
				v.saw(lastPost, author, newestShown(posts, author))
			}
		}}},
		writes: []request{
			{4, func(v *visitor) {
				row := v.commit(likeLastPost, v.pick(timelineAuthors))
				v.raised(likes, row[0], row[1])
			}},
			{1, func(v *visitor) {
				author := v.pick(timelineAuthors)
				v.raised(lastPost, author, v.commit(insertPost, author)[0])
			}},
		},
	}
}

// drawFollows returns the authors that each user follows. Squaring an even draw gives
// the first author nearly 5,000 followers, and the last about 60.
func drawFollows() [][]int64 {
	random, follows := seeded(siteCallers), make([][]int64, timelineUsers) // The lower streams are the callers'.
	for user := range follows {
		for len(follows[user]) < authorsFollowed {
			even := random.Float64()
			if author := int64(even * even * timelineAuthors); !slices.Contains(follows[user], author) {
				follows[user] = append(follows[user], author)
			}
		}
	}
	return follows
}

// newestShown returns the id of an author's newest post in a timeline. If there is none, it returns the
// timeline's oldest id, since only a post after that one could be missing.
func newestShown(posts []post, author int64) int64 {
	for _, p := range posts {
		if p.AuthorID == author {
			return p.ID
		}
	}
	return posts[len(posts)-1].ID
}
