" Runs the demo to its fault under the Termdebug example.
source $EXAMPLES/termdebug.vim

function! s:Console() abort
  let buffers = filter(getbufinfo(), {_, buffer -> buffer.name =~# '^term://'})
  return join(flatten(map(buffers, {_, buffer -> getbufline(buffer.bufnr, 1, '$')})), "\n")
endfunction

execute 'Wavestub' $ADDRESS
call wait(-1, {-> s:Console() =~# 'kernel void'})
call TermDebugSendCommand('continue')
call wait(-1, {-> s:Console() =~# 'SIGSEGV'})
call TermDebugSendCommand('lane print slot > 255')
call wait(-1, {-> s:Console() =~# 'lanes \d'})
Source
call wait(-1, {-> line('.') == 24})
call writefile([expand('%') .. ':' .. line('.')] + split(s:Console(), "\n"), '/dev/stdout')
qall!
