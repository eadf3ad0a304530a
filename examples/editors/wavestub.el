;;; wavestub.el --- Emacs's gdb-mi on a listening stub  -*- lexical-binding: t -*-

(require 'gdb-mi)

(defun wavestub (address)
  "Debug the waves of the stub at ADDRESS, with the gdb script loaded."
  (interactive (list (read-string "Stub: " "127.0.0.1:2345")))
  (let ((script (make-temp-file "wavestub" nil ".py"))
        (gdb-non-stop-setting nil)
        (gdb-debuginfod-enable-setting nil))
    (call-process "wavestub" nil (list :file script) nil "script" "gdb")
    (gdb (combine-and-quote-strings (list "gdb" "-i=mi" "-x" script)))
    (gdb-input (concat "-target-select remote " address) (lambda () (delete-file script)))))
