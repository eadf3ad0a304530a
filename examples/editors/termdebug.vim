" Termdebug on a listening stub, with the gdb script loaded. Use as :Wavestub 127.0.0.1:2345
packadd termdebug

function! s:Connect(address) abort
  let script = tempname() .. '.py'
  call writefile(systemlist('wavestub script gdb'), script)
  Termdebug
  call TermDebugSendCommand('source ' .. script)
  call TermDebugSendCommand('target remote ' .. a:address)
endfunction

command! -nargs=1 Wavestub call s:Connect(<q-args>)
