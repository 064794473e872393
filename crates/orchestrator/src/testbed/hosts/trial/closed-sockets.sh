#!/bin/sh
# Notes what each TCP socket of a FILTER had moved when it closed, since `ss` no longer lists it then.
# snapshot.sh reads the file. It gets only the PATTERN's words, or a busy port would fill the disk.
stdbuf -oL ss --events -Htin "$1" | grep --line-buffered -oE "$2" >closed
