%% Processes, a table, a socket, a file and a child program.
-module(harbour).
-export([main/0]).

main() ->
    io:format("~p~n", [erlang:system_info(emu_flavor)]),
    Table = ets:new(catches, [public, {write_concurrency, true}]),
    Boats = [spawn_monitor(fun() -> fish(Table, Boat) end) || Boat <- lists:seq(1, 2000)],
    [receive {'DOWN', Watch, _, _, normal} -> ok end || {_, Watch} <- Boats],
    Catches = lists:sort(ets:tab2list(Table)),
    ok = file:write_file("catches.bin", echoed(term_to_binary(Catches, [compressed]))),
    io:format("~p~n~s", [Catches, os:cmd("echo from a shell")]).

fish(Table, Boat) ->
    Weight = lists:sum([Day * Boat rem 97 || Day <- lists:seq(1, 1000)]),
    ets:update_counter(Table, Boat rem 7, Weight, {Boat rem 7, 0}).

echoed(Bytes) ->
    Options = [binary, {packet, 4}, {active, false}],
    Port = list_to_integer(os:getenv("PORT")),
    {ok, Listener} = gen_tcp:listen(Port, [{ip, {127, 0, 0, 1}}, {reuseaddr, true} | Options]),
    spawn_link(fun() ->
        {ok, Peer} = gen_tcp:accept(Listener),
        {ok, Received} = gen_tcp:recv(Peer, 0),
        ok = gen_tcp:send(Peer, Received)
    end),
    {ok, Socket} = gen_tcp:connect({127, 0, 0, 1}, Port, Options),
    ok = gen_tcp:send(Socket, Bytes),
    {ok, Answer} = gen_tcp:recv(Socket, 0),
    Answer.
