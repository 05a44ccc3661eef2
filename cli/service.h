/* The daemon's subcommands. argv[0] is the subcommand's name; each returns the exit status. */
#pragma once

int command_serve(int argc, char **argv);
int command_worker(int argc, char **argv);
int command_token(int argc, char **argv);
int command_backup(int argc, char **argv);
