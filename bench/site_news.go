package main

import "fmt"

const newsUsers, newsStories, newsComments = 5_797, 40_650, 121_270

// newsSchema takes the numbers of users, stories and comments. A story's hotness is its
// id plus its votes, so the newest stories compete for the front page.
const newsSchema = `
	create table users (id bigint primary key, name text not null, about text not null, karma bigint not null);
	create table tags (id bigint primary key, name text not null);
	create table stories (
		id bigint primary key, user_id bigint not null, title text not null, url text not null, votes bigint not null, hotness bigint not null);
	create table taggings (story_id bigint, tag_id bigint, primary key (story_id, tag_id));
	create table comments (id bigserial primary key, story_id bigint not null, user_id bigint not null, body text not null);
	create table votes (id bigserial primary key, story_id bigint not null, user_id bigint not null);

	insert into users select id, 'user' || id, repeat(md5(id::text), 3), random() * 500 from generate_series(0, %[1]d - 1) id;
	insert into tags select id, 'tag' || id from generate_series(0, 79) id;
	insert into stories
		select id, floor(random() * %[1]d), 'A story about ' || md5(id::text), 'https://example.com/' || md5(id::text), votes, id + votes
		from (select id, floor(random() * 30) as votes from generate_series(0, %[2]d - 1) id) s;
	insert into taggings select id, (id * 7 + n * 13) %% 80 from stories, generate_series(0, id %% 3) n;
	insert into comments (story_id, user_id, body)
		select floor(random() * %[2]d), floor(random() * %[1]d), repeat(md5(n::text), 6) from generate_series(1, %[3]d) n;

	create index on stories (hotness, id);
	create index on stories (user_id);
	create index on taggings (tag_id);
	create index on comments (story_id, id);
	create index on comments (user_id)`

const (
	selectStories = `
		select s.id, s.title, s.url, s.votes, s.user_id, u.name as author, u.karma,
			array(select t.name from taggings g join tags t on t.id = g.tag_id where g.story_id = s.id order by t.name) as tags
		from stories s join users u on u.id = s.user_id `
	selectComments = `select c.id, c.story_id, c.body, u.name as author from comments c join users u on u.id = c.user_id `
	selectProfile  = `
		select u.name, u.about, u.karma,
			(select count(*) from stories where user_id = u.id) as stories, (select count(*) from comments where user_id = u.id) as comments
		from users u where u.id = key.id`

	insertVote = `
		with vote as (insert into votes (story_id, user_id) values ($1, $2)),
		story as (update stories set votes = votes + 1, hotness = hotness + 1 where id = $1 returning votes, user_id)
		update users set karma = karma + 1 from story where id = story.user_id returning story.votes, id, karma`
	// The count in its result cannot see the new row, or those of concurrent writers, so it is never too high.
	insertComment = `
		insert into comments (story_id, user_id, body) values ($1, $2, repeat(md5('reply'), 6))
		returning id, (select count(*) + 1 from comments where user_id = $2)`
)

type newsStory struct {
	ID, Votes, UserID, Karma int64
	Title, URL, Author       string
	Tags                     []string
}

type newsComment struct {
	ID, StoryID  int64
	Body, Author string
}

type newsProfile struct {
	Name, About              string
	Karma, Stories, Comments int64
}

// newsSite follows the sizes and the traffic of the Lobsters workload in the Noria paper.
func newsSite() site {
	story := newView[newsStory]("story", newsStories, selectStories+"where s.id = key.id")
	thread := newView[newsComment]("thread", newsStories, selectComments+"where c.story_id = key.id order by c.id")
	front := newView[newsStory]("front", noKey, selectStories+"order by s.hotness desc, s.id desc limit 51")
	profile := newView[newsProfile]("profile", newsUsers, selectProfile)
	recent := newView[newsComment]("recent", noKey, selectComments+"order by c.id desc limit 40")

	// One story in a hundred gets 10 to 30 times the reads, votes and comments of the others.
	popular := newLottery(newsStories, func(id int) float64 {
		if id%100 == 0 {
			return float64(10 + id/100%21)
		}
		return 1
	})
	votes, karma, commentsBy := make(tally, newsStories), make(tally, newsUsers), make(tally, newsUsers)
	lastInThread, lastOfAll := make(tally, newsStories), make(tally, 1)
	sawStory := func(v *visitor, s *newsStory) {
		v.saw(votes, s.ID, s.Votes)
		v.saw(karma, s.UserID, s.Karma)
	}

	return site{
		schema: fmt.Sprintf(newsSchema, newsUsers, newsStories, newsComments),
		views:  []anyView{story, thread, front, profile, recent},
		pages: []request{
			{56, func(v *visitor) {
				id, last := popular.draw(v.random), int64(0)
				sawStory(v, &story.read(v, id)[0])
				for _, c := range thread.read(v, id) {
					last = c.ID
				}
				v.saw(lastInThread, id, last)
			}},
			{31, func(v *visitor) {
				stories := front.read(v, 0)
				for i := range stories {
					sawStory(v, &stories[i])
				}
			}},
			{6.7, func(v *visitor) {
				id := v.pick(newsUsers)
				p := profile.read(v, id)[0]
				v.saw(karma, id, p.Karma)
				v.saw(commentsBy, id, p.Comments)
			}},
			{4.7, func(v *visitor) { v.saw(lastOfAll, 0, recent.read(v, 0)[0].ID) }},
		},
		writes: []request{
			{1.2, func(v *visitor) {
				id := popular.draw(v.random)
				row := v.commit(insertVote, id, v.pick(newsUsers))
				v.raised(votes, id, row[0])
				v.raised(karma, row[1], row[2])
			}},
			{0.4, func(v *visitor) {
				id, user := popular.draw(v.random), v.pick(newsUsers)
				row := v.commit(insertComment, id, user)
				v.raised(lastInThread, id, row[0])
				v.raised(lastOfAll, 0, row[0])
				v.raised(commentsBy, user, row[1])
			}},
		},
	}
}
