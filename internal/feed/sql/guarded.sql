declare
	usual_path constant pg_catalog.text := pg_catalog.current_setting('search_path');
	usual_timeout constant pg_catalog.text := pg_catalog.current_setting('lock_timeout');
	usual_jit constant pg_catalog.text := pg_catalog.current_setting('jit');
	failure_detail pg_catalog.text;
	failure_context pg_catalog.text;
begin
-- On the session's path, another role's function or operator could take the place of a built-in one.
perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true), pg_catalog.set_config('jit', 'off', true);
begin
do {block};
exception when others then
	-- The error's context quotes the whole block, which would push the message off the screen. Its first line names what failed.
	get stacked diagnostics failure_detail = pg_exception_detail, failure_context = pg_exception_context;
	raise using errcode = sqlstate, detail = concat_ws(chr(10), nullif(failure_detail, ''), split_part(failure_context, chr(10), 1)),
		message = case sqlstate when '55P03' then 'a long transaction holds a watched table, so nothing was changed; try again' else sqlerrm end;
end;
-- A migration tool may go on in the same transaction.
perform set_config('lock_timeout', usual_timeout, true), set_config('jit', usual_jit, true), set_config('search_path', usual_path, true);
end
